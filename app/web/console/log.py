from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from app.storage.tables import LogEntry
from app.web.console.sessions import SignedIn
from app.web.console.study_pages import find, study_page
from app.web.context import Context
from app.web.pages import Page, render

router = APIRouter(prefix="/admin")

PAGE_SIZE = 100


@router.get("/log")
def show_log(session: SignedIn, services: Context, page: Page = 1) -> Response:
    with services.database.read() as db:
        return render("console/log.html", session=session, **_entries(db, page))


@router.get("/studies/{name}/log")
def show_study_log(name: str, session: SignedIn, services: Context, page: Page = 1) -> Response:
    with services.database.read() as db:
        study = find(db, name)
        entries = _entries(db, page, study_id=study.id)
        return study_page("console/study_log.html", db, study, session, **entries)


def _entries(db: Session, page: int, **only: int) -> dict[str, Any]:
    newest_first = select(LogEntry).filter_by(**only).order_by(LogEntry.id.desc())
    query = newest_first.offset((page - 1) * PAGE_SIZE).limit(PAGE_SIZE + 1)
    found = db.scalars(query.options(joinedload(LogEntry.study))).all()
    return {"entries": found[:PAGE_SIZE], "page": page, "more": len(found) > PAGE_SIZE}

from typing import Any

from fastapi import APIRouter, Request, Response
from sqlalchemy.orm import Session

from app.simulation.panel import jobs
from app.simulation.panel.progress import HIDDEN, offer, standing
from app.storage.tables import Study
from app.studies import lifecycle
from app.studies.records.panel_episodes import keeper
from app.web.console.editor.unfinished import unfinished_page
from app.web.console.sessions import ConsoleSession, SignedIn
from app.web.console.study_pages import address, find, study_page
from app.web.context import Context
from app.web.pages import Fields, redirect
from study.common.errors import UserError

router = APIRouter(prefix="/admin/studies/{name}/panel")


@router.get("")
def show_panel(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        return _page(db, find(db, name), session)


@router.get("/live")
def show_progress(name: str, request: Request, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        if not jobs.running_job(db, study := find(db, name)):
            return redirect(f"{address(study)}/panel", request)
        now = standing(db, study)
        return study_page(
            "console/panel/live.html", db, study, session, standing=now, hidden=HIDDEN
        )


@router.get("/summary")
def show_summary(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        lifecycle.require_finished(study := find(db, name))
        return study_page(
            "console/panel/summary.html", db, study, session, standing=standing(db, study)
        )


@router.post("/start")
def start(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    try:
        with services.database.write() as db:
            study, seen = find(db, name), fields.get("seen", "")
            jobs.start(db, study, services.local, actor=session.name, seen=seen)
    except UserError as error:
        with services.database.read() as db:
            return _page(db, find(db, name), session, status=422, errors={"": str(error)})
    return redirect(f"{address(study)}/panel")


@router.post("/stop")
def stop(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        jobs.stop(db, study := find(db, name), actor=session.name)
    return redirect(f"{address(study)}/panel")


def _page(db: Session, study: Study, session: ConsoleSession, **context: Any) -> Response:
    # A panel that is being played keeps its page, where it can be stopped.
    if not jobs.running_job(db, study) and (page := unfinished_page(db, study, session, "Panel")):
        return page
    return study_page(
        "console/panel/panel.html",
        db,
        study,
        session,
        source=keeper(study),
        standing=standing(db, study),
        offer=offer(db, study),
        hidden=HIDDEN,
        **context,
    )

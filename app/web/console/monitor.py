from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.participants import journey
from app.participants.monitor import people
from app.rights.withdrawal import withdraw
from app.storage.tables import Participant, ProblemReport, Study
from app.studies import lifecycle, mask
from app.studies.failures import failures_by_arm
from app.web.console.downloads import download
from app.web.console.sessions import ConsoleSession, Owner, SignedIn
from app.web.console.study_pages import address, find, study_page
from app.web.context import Context
from app.web.pages import Fields, Page, redirect
from study.common.errors import UserError
from study.common.spreadsheets import csv_text
from study.dialogue.episode import spoken
from study.dialogue.privacy import masked

router = APIRouter(prefix="/admin/studies/{name}")


@router.get("/participants")
def list_people(name: str, session: SignedIn, services: Context, page: Page = 1) -> Response:
    with services.database.read() as db:
        return _list_page(db, find(db, name), session, page=page)


# A form, so that a Prolific id stays out of the browser's history.
@router.post("/participants")
def search(name: str, fields: Fields, session: Owner, services: Context) -> Response:
    with services.database.read() as db:
        return _list_page(
            db, find(db, name), session, search=fields.get("search", ""), typed=fields
        )


@router.get("/key.csv")
def download_key(name: str, session: Owner, services: Context) -> Response:
    with services.database.write() as db:
        study = find(db, name)
        columns = {
            "participant": Participant.pseudonym,
            "prolific_pid": Participant.prolific_pid,
            "submission": Participant.prolific_submission,
        }
        key = (
            select(*(column.label(label) for label, column in columns.items()))
            .where(Participant.study_id == study.id, ~Participant.preview, ~Participant.invited)
            .where(Participant.prolific_submission != "")
            .order_by(Participant.pseudonym)
        )
        rows = [dict(row) for row in db.execute(key).mappings()]
        return download(db, study, session, "key.csv", csv_text(list(columns), rows))


@router.get("/participants/{pseudonym}")
def show_person(name: str, pseudonym: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        study = find(db, name)
        person, status = people.find(db, study, pseudonym)
        try:
            content = people.content(db, person, status)
        except UserError as error:
            # Their right to withdraw does not wait for the task's data.
            content = people.NO_CONTENT | {"unreadable": str(error)}
        reports = select(ProblemReport.text).filter_by(participant_id=person.id)
        return study_page(
            "console/monitor/person.html",
            db,
            study,
            session,
            pseudonym=person.pseudonym,
            state=people.shown_status(person, status, masked=lifecycle.is_masked(db, study)),
            chat_is_masked=person.assignment is not None and not mask.shows_chat(db, person),
            withdrawn=person.withdrawn_at is not None,
            arrived_at=person.arrived_at,
            edition=person.version.edition,
            reports=[masked(text) for text in db.scalars(reports.order_by(ProblemReport.id))],
            **content,
        )


@router.post("/participants/{pseudonym}/read")
def read_chat(name: str, pseudonym: str, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        person, _ = people.find(db, study := find(db, name, lock=True), pseudonym)
        if not mask.shows_chat(db, person):
            mask.lift(db, study, "chat", actor=session.name, detail=pseudonym)
    return redirect(f"{address(study)}/participants/{pseudonym}")


@router.get("/failures")
def show_failures(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        study = find(db, name)
        if lifecycle.is_masked(db, study):
            return redirect(f"{address(study)}#models")
        arms = failures_by_arm(db, study)
        return study_page("console/monitor/failures.html", db, study, session, arms=arms)


@router.post("/failures")
def unblind_failures(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        arms = failures_by_arm(db, find(db, name))
    with services.database.write() as db:
        if arms:
            mask.lift(db, find(db, name), "failures", actor=session.name)
        return study_page("console/monitor/failures.html", db, find(db, name), session, arms=arms)


@router.post("/participants/{pseudonym}/withdraw")
def withdraw_person(name: str, pseudonym: str, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        person, _ = people.find(db, study := find(db, name), pseudonym)
        withdraw(db, journey.find(db, person.token, lock=True), actor=session.name)
        page = f"{address(study)}/participants/{pseudonym}"
    services.database.scrub()
    return redirect(page)


def _list_page(
    db: Session,
    study: Study,
    session: ConsoleSession,
    *,
    page: int = 1,
    search: str = "",
    **context: Any,
) -> Response:
    found, total = people.listed(db, study, page=page, search=search)
    rows = [
        {
            "pseudonym": one.pseudonym,
            "status": status,
            "arrived_at": one.arrived_at,
            "messages": len(spoken(one.events)),
            "minutes": one.exited_at and (one.exited_at - one.arrived_at) / 60,
        }
        for one, status in found
    ]
    return study_page(
        "console/monitor/people.html",
        db,
        study,
        session,
        rows=rows,
        total=total,
        page=page,
        more=total > page * people.PAGE_SIZE,
        searched=bool(search.strip()),
        **context,
    )

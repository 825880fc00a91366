from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from app.errors import (
    NotFound,
)
from app.forms import Form
from app.storage.tables import Study
from app.studies import amendments, lifecycle, registration
from app.studies.editing import drafts
from app.studies.registration import read_registration
from app.web.console.downloads import download
from app.web.console.editor.unfinished import unfinished_page
from app.web.console.sessions import ConsoleSession, SignedIn
from app.web.console.study_pages import address, find, study_page
from app.web.context import Context
from app.web.pages import Fields, redirect
from app.web.participant.packet import prompts, sheets
from study.common.errors import UserError
from study.protocol.advice import advice
from study.protocol.amending import outcomes_never_asked
from study.protocol.changes import changes
from study.reports import preregistration

router = APIRouter(prefix="/admin/studies/{name}")

REGISTRIES = {
    "aspredicted": ("AsPredicted", preregistration.aspredicted),
    "osf": ("OSF", preregistration.osf),
}


@router.get("/registration")
def show_registration(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        return _page(db, find(db, name, original=True), session)


@router.post("/register")
def register(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    def lock() -> None:
        seen = fields.get("seen", "")
        registration.register(
            services.database, services.local, name, actor=session.name, seen=seen
        )

    return _attempt(lock, name, fields, session, services)


@router.post("/registry-link")
def record_link(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    def record() -> None:
        with services.database.write() as db:
            registration.record_link(db, find(db, name), fields.get("link", ""), actor=session.name)

    return _attempt(record, name, fields, session, services, box="link")


@router.post("/amend")
def amend(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    def record() -> None:
        with services.database.read() as db:
            proposed = drafts.working(find(db, name))
        if fields.get("seen") != drafts.stamp(proposed):
            raise UserError(
                "The proposed changes are no longer those that you read. Read them again."
            )
        file, reason = drafts.as_file(proposed), fields.get("reason", "")
        amendments.amend(
            services.database, services.local, name, file, reason=reason, actor=session.name
        )

    return _attempt(record, name, fields, session, services, box="reason")


@router.get("/registration/{registry}")
def show_text(name: str, registry: str, session: SignedIn, services: Context) -> Response:
    if registry not in REGISTRIES:
        raise NotFound("There is no such registry", "Go back to the Registration tab.")
    title, write = REGISTRIES[registry]
    with services.database.read() as db:
        study = find(db, name, original=True)
        if page := unfinished_page(db, study, session, "Registration"):
            return page
        registered = read_registration(db, study)
    answers = services.reports.run(write, registered)
    with services.database.read() as db:
        return study_page(
            "console/registration/text.html",
            db,
            find(db, name),
            session,
            registry=title,
            answers=answers,
        )


@router.get("/preregistration.md")
def download_text(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        study = find(db, name, original=True)
        if page := unfinished_page(db, study, session, "Registration"):
            return page
        registered = read_registration(db, study)
    text = services.reports.run(preregistration.markdown, registered)
    with services.database.write() as db:
        return download(db, find(db, name), session, "preregistration.md", text)


@router.get("/registration-{edition}.json")
def download_hashed_text(name: str, edition: str, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        study = find(db, name)
        for version in study.registered_versions:
            if str(version.edition) == edition:
                return download(
                    db, study, session, f"registration-{edition}.json", version.canonical
                )
    raise NotFound("There is no such version", "Go back to the Registration tab.")


@router.get("/packet")
def show_packet(
    name: str, session: SignedIn, services: Context, proposed: bool = False
) -> Response:
    with services.database.read() as db:
        if page := unfinished_page(db, study := find(db, name), session, "Registration"):
            return page
        pending = drafts.proposed_plan(study) if proposed and study.working_copy else None
        plan = pending or study.current.plan
        return study_page(
            "console/registration/packet.html",
            db,
            study,
            session,
            plan=plan,
            proposed=pending is not None,
            sheets=sheets(plan),
            prompts=prompts(plan),
        )


def _attempt(
    step: Callable[[], None],
    name: str,
    typed: Form,
    session: ConsoleSession,
    services: Context,
    *,
    box: str = "",
) -> Response:
    with services.database.read() as db:
        study = find(db, name, original=True)
    try:
        step()
    except UserError as error:
        with services.database.read() as db:
            errors = {box: str(error)}
            return _page(db, find(db, name), session, status=422, typed=typed, errors=errors)
    return redirect(f"{address(study)}/registration")


def _page(db: Session, study: Study, session: ConsoleSession, **context: Any) -> Response:
    if page := unfinished_page(db, study, session, "Registration"):
        return page
    present, proposed = study.current.plan.protocol, drafts.working(study)
    return study_page(
        "console/registration/registration.html",
        db,
        study,
        session,
        advice=list(advice(proposed)),
        running_pilot=lifecycle.running_pilot(study),
        proposed=changes(drafts.as_data(present), drafts.as_data(proposed)),
        seen=drafts.stamp(proposed),
        faults=drafts.faults_of(study),
        never_asked=outcomes_never_asked(present, proposed),
        enrolled=amendments.enrolled(db, study),
        amendments=amendments.amendments(study),
        **context,
    )

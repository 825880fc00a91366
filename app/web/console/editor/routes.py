from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from app.errors import InvalidForm, NotFound
from app.storage.tables import Study
from app.studies.editing import drafts
from app.studies.editing.forms import SectionForm
from app.studies.editing.sections import SECTIONS, Section, sections_for
from app.web.console.downloads import download
from app.web.console.editor.starting import uploaded_protocol
from app.web.console.editor.unfinished import faults_by_section
from app.web.console.sessions import ConsoleSession, SignedIn
from app.web.console.study_pages import address, find, study_page
from app.web.context import Context
from app.web.pages import Fields, redirect
from study.common.errors import UserError
from study.protocol.advice import advice
from study.protocol.load import protocol_toml

router = APIRouter(prefix="/admin/studies/{name}")

_OVERTAKEN = (
    "Someone else has changed the protocol since you opened this page. Read it again first."
)


@router.get("/protocol")
def show_protocol(name: str, session: SignedIn, services: Context, saved: str = "") -> Response:
    with services.database.read() as db:
        return _protocol_page(db, find(db, name, original=True), session, saved=saved)


@router.get("/protocol.toml")
def download_protocol(name: str, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        study = find(db, name)
        text = protocol_toml(drafts.working(study))
        return download(db, study, session, "protocol.toml", text)


@router.post("/upload-protocol")
def upload(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        study = find(db, name, original=True)
    try:
        protocol, seen = uploaded_protocol(fields), fields.get("seen", "")
        drafts.replace(services.database, name, protocol, seen=seen, actor=session.name)
    except (UserError, drafts.Conflict) as error:
        with services.database.read() as db:
            errors = {"file": str(error) or _OVERTAKEN}
            return _protocol_page(db, find(db, name), session, status=422, errors=errors)
    return redirect(f"{address(study)}/protocol?saved=upload")


@router.post("/use-new-weights")
def use_new_weights(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        study = find(db, name, original=True)
    try:
        keys, seen = fields.all("new"), fields.get("seen", "")
        drafts.use_new_weights(services.database, name, keys, seen=seen, actor=session.name)
    except (UserError, drafts.Conflict) as error:
        with services.database.read() as db:
            errors = {"": str(error) or _OVERTAKEN}
            return _protocol_page(db, find(db, name), session, status=422, errors=errors)
    return redirect(f"{address(study)}/protocol")


@router.post("/discard-edits")
def discard(name: str, fields: Fields, session: SignedIn, services: Context) -> Response:
    with services.database.write() as db:
        study = find(db, name, lock=True, original=True)
        try:
            drafts.discard(db, study, seen=fields.get("seen", ""), actor=session.name)
        except drafts.Conflict:
            return _protocol_page(db, study, session, status=409, errors={"": _OVERTAKEN})
    return redirect(f"{address(study)}/protocol")


@router.get("/protocol/{part}")
def show_section(name: str, part: str, session: SignedIn, services: Context) -> Response:
    with services.database.read() as db:
        study = find(db, name, original=True)
        section = _section(sections_for(protocol := drafts.working(study)), part)
        form = SectionForm.showing(section, drafts.as_data(protocol))
        faults = [one for one in drafts.faults_of(study) if section.holds(one.location)]
        return _section_page(db, study, session, form, errors=form.errors_for(faults))


@router.post("/protocol/{part}")
def save_section(
    name: str, part: str, fields: Fields, session: SignedIn, services: Context
) -> Response:
    with services.database.read() as db:
        here = address(find(db, name, original=True))
    form = SectionForm.sent(_section(SECTIONS, part), fields)
    context: dict[str, Any]
    try:
        if (command := fields.get("do", "save")) == "save":
            drafts.save_section(services.database, name, form, actor=session.name)
            return redirect(f"{here}/protocol?saved={part}")
        context = {"shown": form.rearrange(command)}
    except InvalidForm as invalid:
        context = {"status": 422, "errors": invalid.errors}
    except drafts.Conflict:
        context = {"status": 409}
    with services.database.read() as db:
        return _section_page(db, find(db, name), session, form, unsaved=True, **context)


def _section(sections: Mapping[str, Section], name: str) -> Section:
    if name not in sections:
        raise NotFound("The protocol has no such part", "Go back to the study's Protocol tab.")
    return sections[name]


def _protocol_page(
    db: Session, study: Study, session: ConsoleSession, *, saved: str = "", **context: Any
) -> Response:
    protocol = drafts.working(study)
    return study_page(
        "console/editor/protocol.html",
        db,
        study,
        session,
        protocol=protocol,
        sections=sections_for(protocol),
        faults=faults_by_section(study),
        advice=list(advice(protocol)),
        retrained=drafts.retrained(study),
        seen=drafts.stamp(protocol),
        saved=saved,
        **context,
    )


def _section_page(
    db: Session,
    study: Study,
    session: ConsoleSession,
    form: SectionForm,
    *,
    unsaved: bool = False,
    shown: int | None = None,
    **context: Any,
) -> Response:
    return study_page(
        "console/editor/section.html",
        db,
        study,
        session,
        protocol=(protocol := drafts.working(study)),
        sections=sections_for(protocol),
        form=form,
        unsaved=unsaved,
        shown=shown,
        conflicts=drafts.conflicts(form, protocol) if unsaved else [],
        **context,
    )

from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from app.admin.downloads import download
from app.admin.sessions import ConsoleSession, SignedIn
from app.admin.study_pages import address, find, study_page
from app.editor import drafts
from app.editor.forms import SectionForm, in_plain_words
from app.editor.sections import SECTIONS, Section, section_of, sections_for
from app.editor.starting import uploaded_protocol
from app.pages import Fields, InvalidForm, Refusal, redirect
from app.services import Services
from app.storage.tables import Study
from study.errors import UserError
from study.protocol.advice import advice
from study.protocol.changes import Change
from study.protocol.load import protocol_toml
from study.protocol.schema import Protocol

router = APIRouter(prefix="/admin/studies/{name}")

_OVERTAKEN = (
    "Someone else has changed the protocol since you opened this page. Read it again first."
)


@router.get("/protocol")
def show_protocol(name: str, session: SignedIn, services: Services, saved: str = "") -> Response:
    with services.database.read() as db:
        return _protocol_page(db, find(db, name, original=True), session, saved=saved)


@router.get("/protocol.toml")
def download_protocol(name: str, session: SignedIn, services: Services) -> Response:
    with services.database.write() as db:
        study = find(db, name)
        text = protocol_toml(drafts.working(study))
        return download(db, study, session, "protocol.toml", text)


@router.post("/upload-protocol")
def upload(name: str, fields: Fields, session: SignedIn, services: Services) -> Response:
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
def use_new_weights(name: str, fields: Fields, session: SignedIn, services: Services) -> Response:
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
def discard(name: str, fields: Fields, session: SignedIn, services: Services) -> Response:
    with services.database.write() as db:
        study = find(db, name, lock=True, original=True)
        try:
            drafts.discard(db, study, seen=fields.get("seen", ""), actor=session.name)
        except drafts.Conflict:
            return _protocol_page(db, study, session, status=409, errors={"": _OVERTAKEN})
    return redirect(f"{address(study)}/protocol")


@router.get("/protocol/{part}")
def show_section(name: str, part: str, session: SignedIn, services: Services) -> Response:
    with services.database.read() as db:
        study = find(db, name, original=True)
        section = _section(protocol := drafts.working(study), part)
        form = SectionForm.showing(section, protocol.model_dump(mode="json"))
        faults = [one for one in drafts.faults_of(study) if section.holds(one.location)]
        seen = drafts.stamp(protocol, section)
        return _section_page(db, study, session, form, seen, errors=form.errors_for(faults))


@router.post("/protocol/{part}")
def save_section(
    name: str, part: str, fields: Fields, session: SignedIn, services: Services
) -> Response:
    with services.database.read() as db:
        study = find(db, name, original=True)
        here, section = address(study), _section(drafts.working(study), part)
    form, seen = SectionForm.sent(section, fields), fields.get("seen", "")
    context: dict[str, Any] = {"unsaved": True}
    try:
        if (command := fields.get("do", "save")) == "save":
            drafts.save_section(services.database, name, form, seen=seen, actor=session.name)
            return redirect(f"{here}/protocol?saved={part}")
        context |= {"shown": form.rearrange(command)}
    except InvalidForm as invalid:
        context |= {"status": 422, "errors": invalid.errors}
    except drafts.Conflict:
        context |= {"status": 409}
    with services.database.read() as db:
        study = find(db, name)
        if context.get("status") == 409:
            # Now that they are shown the other's version, saving again is a choice to replace it.
            seen = drafts.stamp(drafts.working(study), form.section)
            context["conflict"] = drafts.overwritten_by(form, drafts.working(study))
        return _section_page(db, study, session, form, seen, **context)


def _section(protocol: Protocol, name: str) -> Section:
    if name not in sections_for(protocol):
        raise Refusal(404, "The protocol has no such part", "Go back to the study's Protocol tab.")
    return SECTIONS[name]


def _protocol_page(
    db: Session, study: Study, session: ConsoleSession, *, saved: str = "", **context: Any
) -> Response:
    protocol = drafts.working(study)
    faults: dict[str, dict[str, None]] = {}
    for fault in drafts.faults_of(study):
        section = section_of(fault.location)
        faults.setdefault(section.name, {})[in_plain_words(fault, section)] = None
    return study_page(
        "editor/protocol.html",
        db,
        study,
        session,
        protocol=protocol,
        sections=sections_for(protocol),
        faults=faults,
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
    seen: str,
    *,
    unsaved: bool = False,
    shown: int | None = None,
    conflict: list[Change] | None = None,
    **context: Any,
) -> Response:
    return study_page(
        "editor/section.html",
        db,
        study,
        session,
        protocol=(protocol := drafts.working(study)),
        sections=sections_for(protocol),
        form=form,
        seen=seen,
        unsaved=unsaved,
        shown=shown,
        conflict=conflict,
        **context,
    )

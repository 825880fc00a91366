"""Starting a study, and its Protocol tab."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Response

from app.errors import InvalidForm, NotFound
from app.studies import lifecycle
from app.studies.editing import drafts
from app.studies.editing.forms import SectionForm
from app.studies.editing.sections import SECTIONS, Section, sections_for
from app.web.console.editor.unfinished import faults_by_section
from app.web.console.pages import InConsole, InOriginal, InStudy, StudyConsole
from app.web.console.sessions import EDITORS
from app.web.forms import Form
from app.web.pages import redirect
from study.common.documents import decode
from study.common.errors import UserError
from study.protocol.advice import advice
from study.protocol.load import BUILT_IN, parse_protocol, protocol_toml, read_protocol
from study.protocol.schema import Protocol

router = APIRouter(prefix="/admin")


@router.get("/new-study", dependencies=EDITORS)
def show_new_study(console: InConsole, copy: str = "") -> Response:
    with console.database.read() as db:
        names = [one.name for one in reversed(lifecycle.all_studies(db)) if not one.is_copy]
    return console.render(
        "editor/new_study",
        built_in={name: read_protocol(path) for name, path in BUILT_IN.items()},
        sources={name: name for name in names},
        typed={"start": "copy", "source": copy} if copy else console.fields,
    )


@router.post("/new-study")
def create(console: InConsole) -> Response:
    name, start = console.text("name").strip(), console.text("start")
    try:
        if start == "copy":
            drafts.copy(console.database, console.text("source"), name=name, actor=console.actor)
        else:
            protocol, origin = _chosen_protocol(start, console.fields)
            drafts.create(console.database, protocol, name=name, actor=console.actor, origin=origin)
    except InvalidForm as invalid:
        return show_new_study(console.with_errors(invalid.errors))
    except UserError as error:
        field = {"upload": "file", "copy": "source"}.get(start, "")
        return show_new_study(console.with_errors(drafts.name_errors(name) | {field: str(error)}))
    return redirect(f"/admin/studies/{name}/protocol")


@router.get("/studies/{name}/protocol")
def show_protocol(console: InOriginal, saved: str = "") -> Response:
    with console.read() as (db, study):
        protocol = drafts.working(study)
        return console.page_in(
            db,
            study,
            "editor/protocol",
            protocol=protocol,
            sections=sections_for(protocol),
            faults=faults_by_section(study),
            advice=list(advice(protocol)),
            retrained=drafts.retrained(study),
            seen=drafts.stamp(protocol),
            saved=saved,
        )


@router.get("/studies/{name}/protocol.toml")
def download_protocol(console: InStudy) -> Response:
    with console.read() as (_, study):
        text = protocol_toml(drafts.working(study))
    return console.download("protocol.toml", text)


@router.post("/studies/{name}/upload-protocol")
def upload(console: InOriginal) -> Response:
    with console.errors_on(show_protocol, "file"):
        protocol, seen = _uploaded_protocol(console.fields), console.text("seen")
        drafts.replace(console.database, console.name, protocol, seen=seen, actor=console.actor)
    return console.redirect("/protocol?saved=upload")


@router.post("/studies/{name}/use-new-weights")
def use_new_weights(console: InOriginal) -> Response:
    keys, seen = console.fields.getlist("new"), console.text("seen")
    with console.errors_on(show_protocol):
        drafts.use_new_weights(console.database, console.name, keys, seen=seen, actor=console.actor)
    return console.redirect("/protocol")


@router.post("/studies/{name}/discard-edits")
def discard(console: InOriginal) -> Response:
    with console.errors_on(show_protocol, status=409), console.write(lock=True) as (db, study):
        drafts.discard(db, study, seen=console.text("seen"), actor=console.actor)
    return console.redirect("/protocol")


@router.get("/studies/{name}/protocol/{part}")
def show_section(part: str, console: InOriginal) -> Response:
    with console.read() as (_, study):
        section = _section(sections_for(protocol := drafts.working(study)), part)
        form = SectionForm.showing(section, drafts.as_data(protocol))
        faults = [one for one in drafts.faults_of(study) if section.holds(one.location)]
    return _section_page(console, form, status=200, errors=form.errors_for(faults))


@router.post("/studies/{name}/protocol/{part}")
def save_section(part: str, console: InOriginal) -> Response:
    form = SectionForm.sent(_section(SECTIONS, part), console.fields, console.fields.getlist)
    try:
        if (command := console.fields.get("do", "save")) != "save":
            return _section_page(console, form, shown=form.rearrange(command))
        drafts.save_section(console.database, console.name, form, actor=console.actor)
    except InvalidForm as invalid:
        return _section_page(console, form, errors=invalid.errors)
    except drafts.Conflict:
        return _section_page(console, form, status=409)
    return console.redirect(f"/protocol?saved={part}")


def _chosen_protocol(start: str, fields: Form) -> tuple[Protocol, str]:
    """Return the protocol, and words for the log."""
    if start == "upload":
        return _uploaded_protocol(fields), "From an uploaded file."
    if (built_in := start.removeprefix("built-in:")) not in BUILT_IN:
        raise UserError("Choose what to start from.")
    return read_protocol(BUILT_IN[built_in]), f"From the built-in {built_in} protocol."


def _uploaded_protocol(fields: Form) -> Protocol:
    if (upload := fields.uploads.get("file")) is None:
        raise UserError("Choose a protocol's TOML file.")
    return parse_protocol(decode(upload.content, source=upload.name), source=upload.name)


def _section(sections: Mapping[str, Section], name: str) -> Section:
    if name not in sections:
        raise NotFound("The protocol has no such part", "Go back to the study's Protocol tab.")
    return sections[name]


def _section_page(
    console: StudyConsole, form: SectionForm, shown: int | None = None, **context: Any
) -> Response:
    unsaved = console.request.method == "POST"
    with console.read() as (db, study):
        return console.page_in(
            db,
            study,
            "editor/section",
            protocol=(protocol := drafts.working(study)),
            sections=sections_for(protocol),
            form=form,
            unsaved=unsaved,
            shown=shown,
            conflicts=drafts.conflicts(form, protocol) if unsaved else [],
            **context,
        )

"""A new study, from a built-in protocol, a copy or an uploaded file."""

import re

from fastapi import APIRouter, Response
from sqlalchemy import select

from app.errors import InvalidForm
from app.forms import Form
from app.storage.tables import Study
from app.studies import lifecycle
from app.studies.editing import drafts
from app.studies.models import run_records
from app.studies.records.panel_episodes import public_until
from app.web.console.sessions import ConsoleSession, Editor
from app.web.console.study_pages import address
from app.web.context import Context
from app.web.pages import Fields, redirect, render
from study.common.documents import decode
from study.common.errors import UserError
from study.protocol.load import BUILT_IN, parse_protocol, read_protocol
from study.protocol.resolution import resolve
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import STUDY_NAME, STUDY_NAME_RULE, Protocol

router = APIRouter(prefix="/admin/new-study")


@router.get("")
def show_form(session: Editor, services: Context, copy: str = "") -> Response:
    return _page(session, services, Form([("start", "copy"), ("source", copy)] if copy else []), {})


@router.post("")
def create(fields: Fields, session: Editor, services: Context) -> Response:
    name, start, errors = fields.get("name", "").strip(), fields.get("start", ""), {}
    if not re.fullmatch(STUDY_NAME, name):
        errors["name"] = STUDY_NAME_RULE
    try:
        protocol, earlier, origin = _starting_point(fields, services)
        file = drafts.as_file(protocol.model_copy(update={"name": name}))
        with services.database.read() as db:
            source = lifecycle.find(db, fields["source"]) if earlier else None
            until, records = (public_until(db, source), run_records(source)) if source else (0, {})
            unfinished = drafts.working(source) if source and drafts.is_unfinished(source) else None
        resolved = resolve(file, earlier=earlier, records=records)
    except UserError as error:
        box = {"upload": "file", "copy": "source"}.get(start, "")
        errors[box] = str(error)
    if not errors:
        try:
            copied = (fields["source"], until) if earlier else None
            study = drafts.create(
                services.database,
                resolved,
                actor=session.name,
                origin=origin,
                copied=copied,
                unfinished=unfinished,
            )
            return redirect(f"{address(study)}/protocol")
        except InvalidForm as invalid:
            errors = invalid.errors
    return _page(session, services, fields, errors)


def uploaded_protocol(fields: Form) -> Protocol:
    if (upload := fields.uploads.get("file")) is None:
        raise UserError("Choose a protocol's TOML file.")
    return parse_protocol(decode(upload.content, source=upload.name), source=upload.name)


def _starting_point(
    fields: Form, services: Context
) -> tuple[Protocol, ResolvedProtocol | None, str]:
    """Return the protocol, the plan whose weights it can reuse, and words for the log."""
    start = fields.get("start", "")
    if start == "upload":
        return uploaded_protocol(fields), None, "From an uploaded file."
    if start == "copy":
        with services.database.read() as db:
            source = lifecycle.find(db, fields.get("source", ""))
            plan = source.current.plan
            return plan.protocol, plan, f"As a copy of {source.name}."
    if (built_in := start.removeprefix("built-in:")) not in BUILT_IN:
        raise UserError("Choose what to start from.")
    return read_protocol(BUILT_IN[built_in]), None, f"From the built-in {built_in} protocol."


def _page(
    session: ConsoleSession, services: Context, typed: Form, errors: dict[str, str]
) -> Response:
    with services.database.read() as db:
        studies = db.scalars(select(Study).order_by(Study.id.desc()))
        names = [study.name for study in studies if not study.is_copy]
    return render(
        "console/editor/new_study.html",
        status=422 if errors else 200,
        session=session,
        built_in={name: read_protocol(path) for name, path in BUILT_IN.items()},
        sources={name: name for name in names},
        typed=typed,
        errors=errors,
    )

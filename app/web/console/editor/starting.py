"""A new study, from a built-in protocol, a copy or an uploaded file."""

from fastapi import APIRouter, Response
from sqlalchemy import select

from app.errors import InvalidForm
from app.forms import Form
from app.storage.tables import Study
from app.studies.editing import drafts
from app.web.console.sessions import ConsoleSession, Editor
from app.web.context import Context
from app.web.pages import Fields, redirect, render
from study.common.documents import decode
from study.common.errors import UserError
from study.protocol.load import BUILT_IN, parse_protocol, read_protocol
from study.protocol.schema import Protocol

router = APIRouter(prefix="/admin/new-study")


@router.get("")
def show_form(session: Editor, services: Context, copy: str = "") -> Response:
    return _page(session, services, Form([("start", "copy"), ("source", copy)] if copy else []), {})


@router.post("")
def create(fields: Fields, session: Editor, services: Context) -> Response:
    name, start = fields.get("name", "").strip(), fields.get("start", "")
    try:
        if start == "copy":
            drafts.copy(services.database, fields.get("source", ""), name=name, actor=session.name)
        else:
            protocol, origin = _chosen_protocol(start, fields)
            drafts.create(services.database, protocol, name=name, actor=session.name, origin=origin)
    except InvalidForm as invalid:
        return _page(session, services, fields, invalid.errors)
    except UserError as error:
        box = {"upload": "file", "copy": "source"}.get(start, "")
        return _page(session, services, fields, drafts.name_errors(name) | {box: str(error)})
    return redirect(f"/admin/studies/{name}/protocol")


def uploaded_protocol(fields: Form) -> Protocol:
    if (upload := fields.uploads.get("file")) is None:
        raise UserError("Choose a protocol's TOML file.")
    return parse_protocol(decode(upload.content, source=upload.name), source=upload.name)


def _chosen_protocol(start: str, fields: Form) -> tuple[Protocol, str]:
    """Return the protocol, and words for the log."""
    if start == "upload":
        return uploaded_protocol(fields), "From an uploaded file."
    if (built_in := start.removeprefix("built-in:")) not in BUILT_IN:
        raise UserError("Choose what to start from.")
    return read_protocol(BUILT_IN[built_in]), f"From the built-in {built_in} protocol."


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

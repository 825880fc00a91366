"""The report on a study that ran elsewhere. Neither its table nor its protocol is kept."""

from fastapi import APIRouter, Response

from app.forms import Form
from app.web.console.downloads import download
from app.web.console.sessions import ConsoleSession, Editor
from app.web.context import Context
from app.web.pages import Fields, render
from study.common.errors import UserError
from study.importing.imported import zipped_import
from study.importing.layout import read_layout
from study.importing.reading.grids import OptionNeeded, TableFile
from study.importing.reading.numbers import DecimalMark
from study.importing.short_protocol import EXAMPLE

router = APIRouter(prefix="/admin/import")

_DECIMAL_MARKS: dict[str, DecimalMark] = {"point": "point", "comma": "comma"}
_REMEDIES = {
    "sheet": "Name one sheet of a workbook, or leave this empty for a text file.",
    "decimal": "Choose the mark that the table uses.",
}


@router.get("")
def show_form(session: Editor) -> Response:
    return _page(session, Form(), {})


@router.post("")
def import_table(fields: Fields, session: Editor, services: Context) -> Response:
    errors = {}
    if (upload := fields.uploads.get("table")) is None:
        errors["table"] = "Choose the table's CSV or xlsx file."
    try:
        text = fields.get("protocol", "").replace("\r\n", "\n")
        layout = read_layout(text, source="The protocol")
    except UserError as error:
        errors["protocol"] = str(error)
    if errors or upload is None:
        return _page(session, fields, errors)

    try:
        archive = services.reports.run(
            zipped_import,
            TableFile(upload.name, upload.content),
            layout,
            sheet=fields.get("sheet", "").strip() or None,
            decimal=_DECIMAL_MARKS.get(fields.get("decimal", "")),
        )
    except OptionNeeded as error:
        return _page(session, fields, {error.option: f"{error.cause} {_REMEDIES[error.option]}"})
    except UserError as error:
        return _page(session, fields, {"table": str(error)})
    with services.database.write() as db:
        return download(db, None, session, "imported-study.zip", archive)


def _page(session: ConsoleSession, typed: Form, errors: dict[str, str]) -> Response:
    return render(
        "console/import.html",
        status=422 if errors else 200,
        session=session,
        example=EXAMPLE,
        typed=typed,
        errors=errors,
    )

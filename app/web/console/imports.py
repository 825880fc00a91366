"""The report on a study that ran elsewhere. Neither its table nor its protocol is kept."""

from fastapi import APIRouter, Response

from app.errors import InvalidForm
from app.web.console.pages import InConsole
from app.web.console.sessions import EDITORS
from study.common.errors import UserError
from study.importing.imported import zipped_import
from study.importing.layout import read_layout
from study.importing.reading.grids import OptionNeeded, TableFile
from study.importing.reading.numbers import DecimalMark
from study.importing.short_protocol import EXAMPLE

router = APIRouter(prefix="/admin/import", dependencies=EDITORS)

_DECIMAL_MARKS: dict[str, DecimalMark] = {"point": "point", "comma": "comma"}
_REMEDIES = {
    "sheet": "Name one sheet of a workbook, or leave this empty for a text file.",
    "decimal": "Choose the mark that the table uses.",
}


@router.get("")
def show_form(console: InConsole) -> Response:
    return console.render("import", example=EXAMPLE)


@router.post("")
def import_table(console: InConsole) -> Response:
    errors = {}
    if (upload := console.fields.uploads.get("table")) is None:
        errors["table"] = "Choose the table's CSV or xlsx file."
    try:
        layout = read_layout(console.text("protocol").replace("\r\n", "\n"), source="The protocol")
    except UserError as error:
        errors["protocol"] = str(error)
    if errors or upload is None:
        return show_form(console.with_errors(errors))

    with console.errors_on(show_form, "table"):
        try:
            archive = console.services.reports.run(
                zipped_import,
                TableFile(upload.name, upload.content),
                layout,
                sheet=console.text("sheet").strip() or None,
                decimal=_DECIMAL_MARKS.get(console.text("decimal")),
            )
        except OptionNeeded as error:
            raise InvalidForm({error.option: f"{error.cause} {_REMEDIES[error.option]}"}) from None
    return console.download("imported-study.zip", archive)

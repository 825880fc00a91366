"""Reads the values of an xlsx workbook, within limits, since a small one can swell without end."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress, repeat
from operator import is_not
from typing import Any, NamedTuple
from xml.parsers import expat

from study.common.errors import UserError

MAX_UNPACKED_MEGABYTES = 1000
# Real workbooks unpack to about 10 times their size, with under one XML element for each byte.
MAX_EXPANSION, ALWAYS_ALLOWED_BYTES = 100, 10_000_000
MAX_ELEMENTS_PER_BYTE, ALWAYS_ALLOWED_ELEMENTS = 3, 500_000
MAX_SHEETS = 200
# Of one sheet. Excel itself has no more rows.
MAX_ROWS, MAX_CELLS, MAX_CHARACTERS = 1_048_576, 20_000_000, 100_000_000

# These hold the header, so a column that is empty in all of them is no part of the table.
_OPENING_ROWS = 200
_REMEDY = "Save the table alone, as 'CSV UTF-8'."

# A line's number and its cells. Numbers stay numbers, so nobody has to guess their decimal mark.
Rows = Iterator[tuple[int, list[str | float]]]


class Sheet(NamedTuple):
    title: str
    opening: Rows
    # To be read after the opening, and only in the one sheet that holds the table.
    rest: Rows


def read_sheets(name: str, content: bytes) -> list[Sheet]:
    """A sheet is read only as far as it is used."""
    # It loads NumPy, which the web process and a CSV file do without.
    import openpyxl

    with _reading(name):
        _check_size(name, content)
        workbook = openpyxl.load_workbook(
            io.BytesIO(content), read_only=True, data_only=True, keep_links=False
        )
    cells = 0

    def opening(sheet: Any, columns: list[int]) -> Rows:
        nonlocal cells
        # Some programs record too small a size, and openpyxl would stop reading there.
        sheet.reset_dimensions()
        with _reading(name):
            rows = list(sheet.iter_rows(max_row=_OPENING_ROWS, values_only=True))
        if (cells := cells + sum(map(len, rows))) > MAX_CELLS:
            raise UserError(
                f"{name} spans over {MAX_CELLS:,} cells in the first rows of its sheets. {_REMEDY}"
            )
        columns += sorted({at for values in rows for at in _filled(values)})
        for line, values in enumerate(rows, start=1):
            yield line, [_cell(values[at]) if at < len(values) else "" for at in columns]

    def rest(sheet: Any, columns: list[int]) -> Rows:
        with _reading(name):
            rows = list(_later_rows(f"{name}, sheet {sheet.title!r},", sheet, columns))
        yield from rows

    def lazily(sheet: Any) -> Sheet:
        columns: list[int] = []
        return Sheet(sheet.title, opening(sheet, columns), rest(sheet, columns))

    return list(map(lazily, workbook.worksheets))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        # openpyxl warns about styles and extensions, which have no bearing on the values.
        with warnings.catch_warnings(action="ignore"):
            yield
    except UserError:
        raise
    except Exception as error:  # A damaged workbook fails with any of a dozen types.
        raise UserError(f"{name} is not a readable xlsx workbook. {_REMEDY}") from error


def _check_size(name: str, content: bytes) -> None:
    archive = zipfile.ZipFile(io.BytesIO(content))
    unpacked = sum(part.file_size for part in archive.infolist())
    if unpacked > MAX_UNPACKED_MEGABYTES * 10**6:
        raise UserError(f"{name} unpacks to over {MAX_UNPACKED_MEGABYTES} MB. {_REMEDY}")
    if unpacked > max(MAX_EXPANSION * len(content), ALWAYS_ALLOWED_BYTES):
        raise UserError(f"{name} unpacks to over {MAX_EXPANSION} times its size. {_REMEDY}")

    most = max(MAX_ELEMENTS_PER_BYTE * len(content), ALWAYS_ALLOWED_ELEMENTS)
    elements = sheets = 0

    def count(tag: str, attributes: object) -> None:
        nonlocal elements, sheets
        elements += 1
        if elements > most:
            raise UserError(f"{name} has over {most:,} XML elements, for its size. {_REMEDY}")
        if tag.rpartition(":")[2] == "sheet" and (sheets := sheets + 1) > MAX_SHEETS:
            raise UserError(f"{name} has over {MAX_SHEETS} sheets. {_REMEDY}")

    def refuse_entities(*_: object) -> None:
        raise ValueError("No spreadsheet declares entities, and they multiply a file's size.")

    for part in archive.infolist():
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EntityDeclHandler = count, refuse_entities
        # A picture is no XML, and openpyxl reports damage to any part that it needs.
        with archive.open(part) as file, suppress(expat.ExpatError):
            # Expat scans an unfinished tag again with each block, so the blocks are large.
            while block := file.read(1 << 24):
                parser.Parse(block)


def _later_rows(place: str, sheet: Any, columns: Sequence[int]) -> Rows:
    width = columns[-1] + 1
    first, cells, characters, blank = _OPENING_ROWS + 1, 0, 0, None
    rows = sheet.iter_rows(min_row=first, max_col=width, values_only=True)
    for line, values in enumerate(rows, start=first):
        if line > MAX_ROWS:
            raise UserError(f"{place} goes on past row {MAX_ROWS:,}. {_REMEDY}")
        # openpyxl gives one and the same tuple for each row that the file skips.
        if values is blank:
            continue
        if (cells := cells + width) > MAX_CELLS:
            raise UserError(f"{place} spans over {MAX_CELLS:,} cells. {_REMEDY}")
        if values.count(None) == width:
            blank = values
            continue
        row = [_cell(values[at]) for at in columns]
        # One long text can be shared by any number of cells.
        characters += sum(len(cell) for cell in row if isinstance(cell, str))
        if characters > MAX_CHARACTERS:
            raise UserError(f"{place} holds over {MAX_CHARACTERS:,} characters. {_REMEDY}")
        yield line, row


def _filled(values: Sequence[object]) -> Iterator[int]:
    return compress(range(len(values)), map(is_not, values, repeat(None)))


def _cell(value: object) -> str | float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value)

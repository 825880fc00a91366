"""From a file to rows of cells, before anything is known about the header."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import charset_normalizer

from study.analysis.reading.labels import label_key, tidy
from study.errors import UserError

MAX_MEGABYTES = 100
MAX_UNPACKED_MEGABYTES = 1000

_SEPARATORS = ",;\t|"
_ENCODINGS = [
    *("utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be"),
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp932", "gb18030", "cp950", "cp949"),
]
_ZIP_SIGNATURE = b"PK\x03\x04"
_OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_SAVE_AGAIN = "Save it as 'CSV UTF-8' or as an xlsx workbook."

# A workbook's numbers stay numbers, so that nobody has to guess their decimal mark.
Cell = str | float


class TableFile(NamedTuple):
    # What messages call it.
    name: str
    content: bytes


class Row(NamedTuple):
    line: int
    cells: list[Cell]

    def cell(self, column: int) -> Cell:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass(frozen=True)
class Grid:
    """One way to see a file as a table: a sheet, or the text split at one separator."""

    rows: Iterator[Row]
    sheet: str | None = None
    separator: str | None = None
    guessed_encoding: str | None = None


class QuotingError(UserError):
    """The quotation marks make no sense, at least with this separator."""


def as_text(cell: Cell) -> str:
    return tidy(cell) if isinstance(cell, str) else f"{cell:.15g}"


def open_table(path: Path) -> TableFile:
    limit = MAX_MEGABYTES * 10**6
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise UserError(
            f"Cannot read {path}: {error.strerror}. Give the path of a CSV or xlsx file."
        ) from error
    if len(data) > limit:
        raise UserError(f"{path} is over {MAX_MEGABYTES} MB. Save only the columns that you need.")
    return TableFile(str(path), data)


def read_grids(file: TableFile, *, expected_words: Sequence[str]) -> list[Grid]:
    """Return each candidate table. `expected_words` tell one Windows code page from another."""
    name, data = file
    if not data.strip():
        raise UserError(f"{name} is empty. Export the table again.")
    if data.startswith(_ZIP_SIGNATURE):
        return _sheets(name, data)
    if data.startswith(_OLD_OFFICE_SIGNATURE):
        raise UserError(f"{name} is an old or password-protected Excel file. {_SAVE_AGAIN}")

    text, encoding = _decode(name, data, expected_words)
    guessed_encoding = None if encoding.startswith("utf") else encoding
    return [
        Grid(_split(text, separator), separator=separator, guessed_encoding=guessed_encoding)
        for separator in _SEPARATORS
    ]


def _decode(name: str, data: bytes, expected_words: Sequence[str]) -> tuple[str, str]:
    # The library ranks encodings by how much the text looks like prose, which a table of short
    # labels does not. So take all that can decode the file, and prefer one that has our words.
    readings = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False
    )

    def rank(reading: charset_normalizer.CharsetMatch) -> tuple[int, int]:
        opening = label_key(str(reading)[:100_000])
        found = sum(label_key(word) in opening for word in expected_words)
        return -found, _ENCODINGS.index(reading.encoding)

    best = min(readings, key=rank, default=None)
    if best is None:
        raise UserError(f"{name} is not text in a known encoding. {_SAVE_AGAIN}")
    return str(best), best.encoding


def _split(text: str, separator: str) -> Iterator[Row]:
    # A transcript in a neighbouring column can pass the csv module's own limit.
    csv.field_size_limit(MAX_MEGABYTES * 10**6)
    # Strict parsing stops an unclosed quote from swallowing rows, but objects to a space after
    # a closing one.
    text = re.sub(rf'" +(?=[{separator}\r\n]|$)', '"', text)
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=True
    )
    line = 1
    try:
        for cells in reader:
            if any(map(tidy, cells)):
                yield Row(line, list(cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise QuotingError(
            f"Line {line} opens a quotation mark that does not close at the end of the field. "
            "Close it or remove it."
        ) from error


def _sheets(name: str, data: bytes) -> list[Grid]:
    try:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if unpacked <= MAX_UNPACKED_MEGABYTES * 10**6:
            # openpyxl warns about styles and extensions, which have no bearing on the values.
            with warnings.catch_warnings(action="ignore"):
                return list(_read_workbook(data))
    except Exception as error:  # A damaged workbook fails with any of a dozen types.
        raise UserError(f"{name} is not a readable xlsx workbook. {_SAVE_AGAIN}") from error
    raise UserError(
        f"{name} unpacks to over {MAX_UNPACKED_MEGABYTES} MB. Save only the columns that you need."
    )


def _read_workbook(data: bytes) -> Iterator[Grid]:
    # It loads NumPy, which the web process and a CSV file do without.
    import openpyxl

    workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
    for sheet in workbook.worksheets:
        # Some programs record too small a size, and openpyxl would stop reading there.
        sheet.reset_dimensions()
        rows = [
            Row(line, [_workbook_cell(value) for value in values])
            for line, values in enumerate(sheet.iter_rows(values_only=True), start=1)
        ]
        yield Grid((row for row in rows if any(map(as_text, row.cells))), sheet=sheet.title)


def _workbook_cell(value: object) -> Cell:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return float(value)
    return "" if value is None else str(value)

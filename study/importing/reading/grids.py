"""From a file to rows of cells, and the plain spelling of what a cell holds."""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

from study.common.errors import UserError
from study.common.text import CODE_PAGES, UNICODE, decode
from study.importing.reading.workbooks import Rows, read_sheets

MAX_MEGABYTES = 100

_SEPARATORS = ",;\t|"
_ZIP_SIGNATURE = b"PK\x03\x04"
_OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_SAVE_AGAIN = "Save it as 'CSV UTF-8' or as an xlsx workbook."

# A workbook's numbers stay numbers, so that nobody has to guess their decimal mark.
Cell = str | float

# Invisible marks and terminal colour codes, which exports and copying leave behind.
_INVISIBLE = re.compile(r"[\x00\x1a\u200b\u200e\u200f\ufeff]|\x1b\[[\d;]*m")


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
    # A sheet's rows that are too far down to hold its header.
    later_rows: Iterable[Row] = ()
    sheet: str | None = None
    separator: str | None = None
    guessed_encoding: str | None = None

    @property
    def encoding_notice(self) -> str:
        if encoding := self.guessed_encoding:
            return f"Read the file as {encoding}. If names look wrong, save it as 'CSV UTF-8'."
        return ""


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


def read_grids(file: TableFile) -> list[Grid]:
    """Return each candidate table."""
    name, data = file
    if not data.strip():
        raise UserError(f"{name} is empty. Export the table again.")
    if data.startswith(_ZIP_SIGNATURE):
        return [
            Grid(_filled(sheet.opening), _filled(sheet.rest), sheet=sheet.title)
            for sheet in read_sheets(name, data)
        ]
    if data.startswith(_OLD_OFFICE_SIGNATURE):
        raise UserError(f"{name} is an old or password-protected Excel file. {_SAVE_AGAIN}")

    try:
        text, encoding = decode(data, (*UNICODE, *CODE_PAGES))
    except UnicodeDecodeError:
        raise UserError(f"{name} does not look like a table. {_SAVE_AGAIN}") from None
    guessed_encoding = None if encoding in UNICODE else encoding
    return [
        Grid(_split(text, separator), separator=separator, guessed_encoding=guessed_encoding)
        for separator in _SEPARATORS
    ]


def _filled(rows: Rows) -> Iterator[Row]:
    return (Row(line, cells) for line, cells in rows if any(map(as_text, cells)))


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


class OptionNeeded(UserError):
    """Its remedy names an option of the command line. A form can give one of its own."""

    def __init__(self, option: Literal["decimal", "sheet"], cause: str, remedy: str) -> None:
        super().__init__(option, cause, remedy)
        self.option, self.cause, self.remedy = option, cause, remedy

    def __str__(self) -> str:
        return f"{self.cause} {self.remedy}"


# A table has the same few labels and numbers in most of its cells.
@lru_cache(maxsize=4096)
def tidy(text: str) -> str:
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFC", text)).split())


@lru_cache(maxsize=4096)
def label_key(text: str) -> str:
    """Return what spellings have in common that differ only in case, spacing or width."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def look_alikes(names: Iterable[str]) -> list[list[str]]:
    """Punctuation can matter (gpt-4.1, gpt-41), so these are for pointing out, not for merging."""
    alike = defaultdict(list)
    for name in names:
        alike[letters_and_digits(name)].append(name)
    return [group for group in alike.values() if len(group) > 1]

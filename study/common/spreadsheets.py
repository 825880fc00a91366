import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

_FORMULA = re.compile(r"'*\s*[=+\-@]")


@dataclass(frozen=True)
class Column:
    """A line of the codebook."""

    name: str
    type: Literal["text", "integer", "number", "boolean", "time"]
    meaning: str
    # Such as "0 to 2", or the values that text can take. Empty for any.
    range: str = ""


@dataclass(frozen=True)
class Sheet:
    file: str
    columns: Sequence[Column]
    rows: Sequence[Mapping[str, Any]]


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    writer = csv.writer(text := io.StringIO(newline=""))
    writer.writerow(map(guarded, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def guarded(text: str) -> str:
    """Keep a spreadsheet from running text as a formula, in a way that can be undone."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return guarded(value) if isinstance(value, str) else value

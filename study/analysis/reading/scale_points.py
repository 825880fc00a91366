"""Points of a rating scale that were saved with their labels, such as "1 = Not at all"."""

import re
from collections.abc import Mapping

from study.analysis.reading.grids import Cell, as_text

_NUMBER = r"(?P<number>[+−-]?\d{1,3})"
_LABEL = r"(?P<label>[^\W\d]{2}\D*?)"
# Without its spaces, a dash before the number could be a minus sign.
_BETWEEN = r"(?: [-–—] | ?[=:\n] ?)"
_FORMS = [
    re.compile(form)
    for form in (
        rf"{_NUMBER}(?:{_BETWEEN}|[.)] | ?[-–—] ?){_LABEL}",
        rf"{_NUMBER} ?\({_LABEL}\)",
        rf"\({_NUMBER}\) ?{_LABEL}",
        rf"{_LABEL}{_BETWEEN}{_NUMBER}",
        rf"{_LABEL} ?\({_NUMBER}\)",
    )
]
# Such an answer has a code, and no place on the scale.
_NO_ANSWER = re.compile(
    r"know|prefer|rather not|refus|declin|applica|apply|answer|missing|skip|can.?t say|^n/?a$"
)
_LONGEST = 200


def labelled_point(cell: Cell) -> str | None:
    """Return the number's text, if the cell is a number and a label."""
    if not isinstance(cell, str) or len(cell) > _LONGEST:
        return None
    # Qualtrics keeps the line break between a label and the number below it.
    text = "\n".join(filter(None, map(as_text, cell.splitlines())))
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    return found["number"] if found and not _NO_ANSWER.search(found["label"].lower()) else None


def without_labels(cells: Mapping[int, Cell]) -> tuple[dict[int, Cell], list[str]]:
    """Return the cells with each labelled point as its number, and a notice that lists them."""
    points = {
        cell: point for cell in dict.fromkeys(cells.values()) if (point := labelled_point(cell))
    }
    listed = ", ".join(f"{as_text(cell)!r} as {point}" for cell, point in list(points.items())[:20])
    bare = {line: points.get(cell, cell) for line, cell in cells.items()}
    return bare, [f"Read {listed}."] if points else []

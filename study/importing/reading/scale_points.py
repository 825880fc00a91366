"""Points of a rating scale that were saved with their labels, such as "1 = Not at all"."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from study.importing.reading.grids import Cell, as_text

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
# Such an answer has a code, and no place on the scale. Each is a whole phrase of a label.
_NO_ANSWER = re.compile(
    r"(?:i |i.?d |i would |i.?m |i am )?(?:"
    r"(?:don.?t|do not) know.*|(?:prefer|rather|choose) not\b.*|(?:refus|declin)(?:e|ed|al)\b.*"
    r"|(?:can.?t|cannot) (?:say|answer|tell)|not (?:sure|applicable|answered|asked)|unsure|unknown"
    r"|no (?:opinion|answer|response)|(?:does ?n.?t|does not) apply(?: to me)?|inapplicable"
    r"|other|none of (?:these|the above)|missing|skip(?:ped)?|dk|na)"
)
_PHRASE_BREAK = re.compile(r"[/,;:.()]| or ")
_WHOLE_NUMBER = re.compile(_NUMBER)
_LONGEST = 200


class _Point(NamedTuple):
    number: int
    form: re.Pattern[str]


def without_labels(cells: Mapping[int, Cell]) -> tuple[dict[int, Cell], list[str]]:
    """Return the cells with each labelled point as its number, and a notice that lists them."""
    distinct = dict.fromkeys(cells.values())
    labelled = {cell: point for cell in distinct if (point := _labelled_point(cell))}
    bare = [_integer(text) for text in map(as_text, distinct) if _WHOLE_NUMBER.fullmatch(text)]
    kinds = set(labelled.values())
    on_scale = {point for point in kinds if _is_on_the_scale(point, kinds, bare)}
    points = {cell: str(point.number) for cell, point in labelled.items() if point in on_scale}
    listed = ", ".join(f"{as_text(cell)!r} as {point}" for cell, point in list(points.items())[:20])
    read = {line: points.get(cell, cell) for line, cell in cells.items()}
    return read, [f"Read {listed}."] if points else []


def _is_on_the_scale(point: _Point, labelled: Collection[_Point], bare: Collection[int]) -> bool:
    """Beyond the bare numbers, a scale has only its end. In any language, the rest are codes."""
    if not bare or min(bare) <= point.number <= max(bare):
        return True
    nearest = max(bare) if point.number > max(bare) else min(bare)
    passed = range(min(nearest, point.number) + 1, max(nearest, point.number))
    others = [one for one in labelled if one.number != point.number]
    if any(one.number in passed for one in others):
        return False
    # A gap may be a point that nobody chose, if another label is written in the same way.
    return not passed or any(one.form is point.form for one in others)


def _labelled_point(cell: Cell) -> _Point | None:
    if not isinstance(cell, str) or len(cell) > _LONGEST:
        return None
    # Qualtrics keeps the line break between a label and the number below it.
    text = "\n".join(filter(None, map(as_text, cell.splitlines())))
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if not found:
        return None
    phrases = _PHRASE_BREAK.split(re.sub(r"\bn/a\b", "na", found["label"].lower()))
    if any(_NO_ANSWER.fullmatch(phrase.strip()) for phrase in phrases):
        return None
    return _Point(_integer(found["number"]), found.re)


def _integer(text: str) -> int:
    return int(text.replace("−", "-"))

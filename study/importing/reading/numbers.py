"""Reads a column as numbers. One decimal mark holds for the whole column."""

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from study.common.errors import UserError
from study.common.formatting import listed
from study.importing.reading.grids import Cell, OptionNeeded, as_text, label_key
from study.stats.hypothesis_tests import TESTS

DecimalMark = Literal["point", "comma"]
# For messages: "Fisher's", and any other test that takes only 0 and 1.
BINARY_TESTS = listed([test.short_label for test in TESTS.values() if test.binary_only], "or")

# What R, pandas, Excel, SPSS, Stata and Prolific write where there is no value.
_NO_VALUE = {"", "na", "#n/a", "<na>", "nan", "null", "#null!", "."}
_NO_VALUE |= {"consent_revoked", "data_expired"}
# Among numbers these are missing too, but among categories they can be an answer.
_MISSING = _NO_VALUE | {"n/a", "n.a.", "none", "-", "–", "—"}
_MISSING_CODES = {"-9", "-77", "-88", "-98", "-99", "-999", "-9999", "99", "999", "9999"}
# Spreadsheets write TRUE and FALSE in their own language.
_TRUTH = {
    **dict.fromkeys(["true", "t", "yes", "y", "wahr", "vrai", "verdadero"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "falsch", "faux", "falso"], 0.0),
}
_PLAIN_SIGNS = str.maketrans("−–－．，’", "---.,'")
_UNIT = re.compile(r"^([+-]?)([$€£¥]) ?| ?([$€£¥%])$")
_LARGEST = 1e100

# A point of a rating scale may be saved with its label, as in "1 = Not at all".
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


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"(?!0)\d{{1,3}}(?:[{thousands} ']\d{{3}})+"
    mantissa = rf"(?:{grouped}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]?(?:{mantissa})(?:[eE][+-]?\d+)?")


_PATTERNS = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
_TO_PYTHON = {"point": str.maketrans("", "", ", '"), "comma": str.maketrans(",", ".", ". '")}


def is_missing(cell: Cell) -> bool:
    return label_key(as_text(cell)) in _MISSING


def is_no_value(cell: Cell) -> bool:
    return label_key(as_text(cell)) in _NO_VALUE


def truth_value(cell: Cell) -> float | None:
    word = label_key(as_text(cell))
    return {"1": 1.0, "0": 0.0}.get(word, _TRUTH.get(word))


@lru_cache(maxsize=4096)
def is_number(cell: Cell) -> bool:
    return any(pattern.fullmatch(_bare(as_text(cell))) for pattern in _PATTERNS.values())


def first_non_number(cells: Mapping[int, Cell]) -> int | None:
    """Return the line that keeps a column from being read as numbers, or as yes and no."""
    if all(truth_value(cell) is not None for cell in cells.values()):
        return None
    unread = [line for line, cell in cells.items() if not is_number(cell)]
    # In a column of yes and no, the culprit is the one "maybe".
    return min(unread, key=lambda line: truth_value(cells[line]) is not None, default=None)


def read_numbers(
    cells: Mapping[int, Cell], *, decimal: DecimalMark | None, comma_separated: bool
) -> tuple[dict[int, float], list[str]]:
    """Return the number on each line, and notices about how they were read."""
    truths = {
        line: truth for line, cell in cells.items() if (truth := truth_value(cell)) is not None
    }
    if len(truths) == len(cells):
        return truths, []

    texts = {line: as_text(cell) for line, cell in cells.items() if isinstance(cell, str)}
    bare = {line: _bare(text) for line, text in texts.items()}
    if (line := first_non_number(cells)) is not None:
        raise UserError(
            f"Line {line}: the outcome {as_text(cells[line])[:60]!r} is not a number. Write a "
            "plain number such as -1.5 (or yes or no in every row), or empty the cell to leave "
            "the row out."
        )
    _check_one_unit(cells)
    mark = decimal or _infer_mark(texts, bare, comma_separated=comma_separated)
    if (line := _first_misfit(bare, mark)) is not None:
        raise OptionNeeded(
            "decimal",
            f"Line {line}: {texts[line]!r} is not a number with a decimal {mark}.",
            "Correct it, or change --decimal.",
        )

    numbers = {
        line: _parse(bare[line], mark) if isinstance(cell, str) else cell
        for line, cell in cells.items()
    }
    for line, number in numbers.items():
        if abs(number) > _LARGEST:
            raise UserError(f"Line {line}: {as_text(cells[line])!r} is too large. Correct it.")
    thousands = "," if mark == "point" else "."
    grouped = [line for line in bare if thousands in bare[line]]
    return numbers, [
        f"Read {thousands!r} as a thousands mark: {texts[line]!r} on line {line} is "
        f"{as_text(numbers[line])}."
        for line in grouped[:1]
    ]


def refuse_missing_codes(cells: Mapping[int, Cell], numbers: Mapping[int, float]) -> None:
    """Refuse a code such as -99 where it lies far from all the other values."""
    codes = {line for line, cell in cells.items() if as_text(cell) in _MISSING_CODES}
    others = [number for line, number in numbers.items() if line not in codes]
    low, high = min(others, default=0), max(others, default=0)
    for line in sorted(codes) if others else ():
        code = numbers[line]
        if code < 0 <= low or abs(code) >= 9 * max(-low, high):
            raise UserError(
                f"Line {line}: {as_text(cells[line])!r} looks like a code for a missing value, "
                f"since the others are from {low:g} to {high:g}. Empty such cells. If it is a "
                f"real value, write it in a CSV file as {code:g}.0, or as {code:g},0 if the file "
                "has decimal commas."
            )


@lru_cache(maxsize=4096)
def _bare(text: str) -> str:
    return _UNIT.sub(r"\1", text).translate(_PLAIN_SIGNS)


def _parse(text: str, mark: DecimalMark) -> float:
    return float(text.translate(_TO_PYTHON[mark]))


def _first_misfit(bare: Mapping[int, str], mark: DecimalMark) -> int | None:
    return next((line for line in bare if not _PATTERNS[mark].fullmatch(bare[line])), None)


def _check_one_unit(cells: Mapping[int, Cell]) -> None:
    first_line_with: dict[str, int] = {}
    for line, cell in cells.items():
        unit = _UNIT.search(as_text(cell))
        first_line_with.setdefault(unit[2] or unit[3] if unit else "", line)
    # $2 and 2 are the same amount, but 50% may be 50 or 0.5.
    if "%" not in first_line_with:
        first_line_with.pop("", None)
    if len(first_line_with) > 1:
        one, other, *_ = first_line_with.values()
        raise UserError(
            f"{as_text(cells[one])!r} on line {one} and {as_text(cells[other])!r} on line {other} "
            "are in different units. Write every value in the same unit."
        )


def _infer_mark(
    texts: Mapping[int, str], bare: Mapping[int, str], *, comma_separated: bool
) -> DecimalMark:
    needs_comma, needs_point = _first_misfit(bare, "point"), _first_misfit(bare, "comma")
    if needs_comma is not None and needs_point is not None:
        raise UserError(
            f"{texts[needs_point]!r} on line {needs_point} has a decimal point, but "
            f"{texts[needs_comma]!r} on line {needs_comma} has a decimal comma. "
            "Use one of them throughout."
        )
    if needs_comma is not None:
        return "comma"
    if needs_point is not None:
        return "point"

    for line, text in bare.items():
        # Programs that separate fields with commas write decimal points.
        if "," in text or ("." in text and not comma_separated):
            raise OptionNeeded(
                "decimal",
                f"Line {line}: {texts[line]!r} could be {_parse(text, 'point'):g} or "
                f"{_parse(text, 'comma'):g}.",
                "Say which with --decimal point or --decimal comma.",
            )
    return "point"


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
    pairs = ", ".join(f"{as_text(cell)!r} as {point}" for cell, point in list(points.items())[:20])
    read = {line: points.get(cell, cell) for line, cell in cells.items()}
    return read, [f"Read {pairs}."] if points else []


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

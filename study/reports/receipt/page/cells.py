"""A receipt's values, as words."""

from collections.abc import Callable, Sequence
from typing import Any

from study.common.formatting import MISSING, interval, number
from study.reports.document import Cell
from study.reports.receipt.values import Json, is_unknown

NOT_KNOWN = "not known"
HASH_SHOWN = 12


def words(value: Any, write: Callable[[Any], str] = str) -> str:
    if is_unknown(value):
        return NOT_KNOWN
    return MISSING if value is None else write(value)


def explained(value: Any, write: Callable[[Any], str] = str, *, span: int = 1) -> Cell:
    """Like `words`, with the reason beneath what is not known."""
    return Cell(words(value, write), value["unknown"] if is_unknown(value) else "", span)


def names(items: Sequence[str]) -> str:
    return ", ".join(items) or "none"


def count(value: Any) -> str:
    return words(value, "{:,.0f}".format)


def short(sha256: Any) -> str:
    return words(sha256, lambda text: text[:HASH_SHOWN])


def decoding(settings: Json) -> str:
    parts = {"temperature": "temperature {}", "top_p": "top-p {}", "max_tokens": "{} tokens"}
    return ", ".join(form.format(settings[key]) for key, form in parts.items() if key in settings)


def estimate(of: Json) -> Cell:
    if is_unknown(of) or is_unknown(of["mean"]):
        return Cell(NOT_KNOWN)
    return Cell(
        number(of["mean"]), f"{ends(of['interval'])}, n = {of['n']:,}".replace(" = ", "\xa0=\xa0")
    )


def ends(of: Any) -> str:
    return "no interval" if of is None or is_unknown(of) else interval(*of).replace(" ", "\xa0")

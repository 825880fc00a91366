"""What a participant's browser measures, and sends with each form and message."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

# These add up over a visit.
TOTALS = ("pasted_characters", "away_seconds")


def read_signals(form: Mapping[str, str]) -> dict[str, float | None]:
    """None is a total that was not measured. A bad value is that too, and costs no answer."""
    signals: dict[str, float | None] = dict.fromkeys(TOTALS)
    for name in ("seconds", *TOTALS):
        with suppress(KeyError, ValueError):
            if 0 <= (value := float(form[f"_{name}"])) < 1e7:
                signals[name] = round(value, 1)
    return signals


def total(signals: Sequence[Mapping[str, Any]], name: str) -> float | None:
    """Add up a signal over someone's records. It is missing if it was never measured."""
    values = [one[name] for one in signals if name in one]
    measured = [value for value in values if value is not None]
    # Version 0.1.0 stored no None and reported 0, and its studies' results must not move.
    return None if values and not measured else round(sum(measured), 1)

from collections.abc import Mapping
from contextlib import suppress

SIGNALS = ("seconds", "pasted_characters", "away_seconds")


def read_signals(form: Mapping[str, str]) -> dict[str, float]:
    """Return what the browser measured. A bad value is dropped, and never costs an answer."""
    signals = {}
    for name in SIGNALS:
        with suppress(KeyError, ValueError):
            if 0 <= (value := float(form[f"_{name}"])) < 1e7:
                signals[name] = round(value, 1)
    return signals

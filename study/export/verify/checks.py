"""A check returns what it found to hold, or raises Failed or Skipped."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from study.common.errors import UserError

DIFFERENCES_SHOWN = 5


@dataclass(frozen=True)
class Check:
    name: str
    result: Literal["passed", "failed", "skipped"]
    detail: str
    # The first few.
    differences: tuple[str, ...] = ()


class Skipped(Exception):
    """Its message is the reason."""


class Failed(Exception):
    def __init__(self, detail: str, differences: Iterable[str] = ()) -> None:
        super().__init__(detail)
        self.differences = list(differences)


def run(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, "passed", check())
    except Skipped as reason:
        return Check(name, "skipped", str(reason))
    except Failed as failure:
        shown = failure.differences[:DIFFERENCES_SHOWN]
        if more := len(failure.differences) - len(shown):
            shown.append(f"and {more:,} more")
        return Check(name, "failed", str(failure), tuple(shown))
    except UserError as error:
        return Check(name, "failed", str(error))
    except Exception as error:
        # A file can be damaged in any way at all, and none of them may pass or stop the others.
        cause = f"{type(error).__name__}: {error}"[:200]
        return Check(name, "failed", "Its files are not as sim2human writes them.", (cause,))


def require_none(faults: Iterable[str], otherwise: str) -> None:
    if found := list(faults):
        raise Failed(otherwise, found)


def differences(place: str, found: object, expected: object) -> Iterator[str]:
    """Compare plain data, and name each place where they differ."""
    if isinstance(found, dict) and isinstance(expected, dict):
        for key in expected | found:
            yield from differences(f"{place} › {key}", found.get(key), expected.get(key))
    elif isinstance(found, list) and isinstance(expected, list) and len(found) == len(expected):
        for number, pair in enumerate(zip(found, expected, strict=True), 1):
            yield from differences(f"{place} {number}", *pair)
    elif isinstance(found, list) and isinstance(expected, list):
        yield f"{place} has {len(found)} entries, and should have {len(expected)}"
    elif not _same(found, expected):
        yield f"{place} is {_shown(found)}, and should be {_shown(expected)}"


def _same(found: object, expected: object) -> bool:
    if isinstance(found, float) and isinstance(expected, float):
        # Another machine's arithmetic differs in the last digits.
        return math.isclose(found, expected, rel_tol=1e-6, abs_tol=1e-9)
    return found == expected


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    text = "empty" if value is None else repr(value)
    return text if len(text) <= 80 else f"{text[:80]}…"

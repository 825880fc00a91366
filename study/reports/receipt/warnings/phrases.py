"""The shape of a warning."""

from collections.abc import Iterable, Iterator

from study.common.formatting import listed
from study.reports.receipt.subjects import Subject
from study.reports.receipt.values import Json

Found = Iterator[Json]


def warning(kind: str, message: str, runs: Iterable[str] = (), **details: object) -> Json:
    return {"kind": kind, "message": message, "runs": list(dict.fromkeys(runs)), **details}


def quoted(names: Iterable[str]) -> str:
    return listed([f"“{name}”" for name in dict.fromkeys(names)])


def about(kind: str, sentence: str, subjects: Iterable[Subject]) -> Found:
    if runs := [one.name for one in subjects]:
        yield warning(kind, sentence.format(runs=quoted(runs)), runs)

"""The files that keep what came after the data lock apart from the primary analysis."""

from collections.abc import Iterator
from dataclasses import replace

from study.common.spreadsheets import Sheet
from study.export.codebook import labelled
from study.export.participants import participants_sheet
from study.export.ratings import ratings_sheet
from study.export.result_sheets import contrasts_sheet
from study.export.transcripts import json_lines
from study.reports.snapshot import Snapshot

PREFIX = "after-lock-"


def sheets(later: Snapshot) -> list[Sheet]:
    assert later.conduct
    tables = (participants_sheet(later), contrasts(later), ratings_sheet(later, later.conduct))
    return [replace(one, file=PREFIX + one.file) for one in tables if one.rows]


def contrasts(later: Snapshot) -> Sheet:
    return labelled(contrasts_sheet("contrasts.csv", later.analyse().primary), later.labels)


def files(later: Snapshot) -> Iterator[tuple[str, str]]:
    assert later.conduct
    if chats := later.conduct.transcripts:
        yield f"{PREFIX}transcripts.jsonl", json_lines(chats)

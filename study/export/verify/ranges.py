"""Every outcome, of people and of the panel, against what its scale allows."""

import math
from collections.abc import Iterator, Sequence

from study.export.codebook import span
from study.export.verify.checks import require_none
from study.export.verify.panel import panel_rows
from study.export.verify.reader import Export
from study.export.verify.records import participant_rows
from study.protocol.analysis_spec import Variable
from study.reports.snapshot import Row

# A mean of values at an end of the scale can pass it by a rounding error.
_SLACK = 1e-9


def ranges(export: Export) -> str:
    outcomes = export.design.outcomes
    tables = {"participants.csv": participant_rows(export), "panel.csv": panel_rows(export)}
    require_none(
        (fault for name, rows in tables.items() for fault in _outside(name, rows, outcomes)),
        "Some outcomes are outside their range.",
    )
    return "Every outcome is within the range that the plan gives it, if it gives one."


def _outside(file: str, rows: Sequence[Row], outcomes: Sequence[Variable]) -> Iterator[str]:
    for outcome in outcomes:
        low = -math.inf if outcome.minimum is None else outcome.minimum - _SLACK
        high = math.inf if outcome.maximum is None else outcome.maximum + _SLACK
        # A simulator's score may be the mean under its own probabilities.
        binary = outcome.binary and file != "panel.csv"
        allowed = "0 or 1" if binary else span(outcome.minimum, outcome.maximum)
        for number, row in enumerate(rows, 2):
            value = row.get(outcome.name)
            if value is not None and not (value in (0, 1) if binary else low <= value <= high):
                yield f"{file}, row {number} › {outcome.name} is {value}, and should be {allowed}"

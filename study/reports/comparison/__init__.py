"""Compares the conditions of finished runs, by their curves and their panel's episodes."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from study.common.errors import UserError
from study.common.files import write_text
from study.reports import curves, html
from study.reports.comparison.contents import contents, training_of
from study.reports.comparison.entries import Scored, by_condition, entries_of
from study.reports.document import Report
from study.reports.receipt.checks import Checks
from study.reports.receipt.values import Json
from study.reports.templating import render_report
from study.runs.manifest import Run


@dataclass(frozen=True)
class Comparison:
    contents: Json
    report: Report

    def write(self, folder: Path) -> None:
        text = json.dumps(self.contents, indent=1, ensure_ascii=False, allow_nan=False)
        try:
            write_text(folder / "comparison.json", f"{text}\n")
            write_text(folder / "comparison.html", html.page(self.report))
        except OSError as error:
            raise UserError(
                f"Can't write the comparison in {folder}: {error.strerror}. Put that right, and "
                "run this again."
            ) from None


def compare_runs(
    runs: Sequence[Run], *, scored: Scored | None = None, left_out: Mapping[str, str] | None = None
) -> Comparison:
    """Use each run's own panel, unless they were `scored` together.

    `left_out` names the runs that were planned and can't be compared, each with the reason.
    """
    entries = entries_of(runs, scored)
    made, groups = contents(entries, left_out or {}), by_condition(entries)
    trained = [one for one in made["conditions"] if groups[one["name"]][0].subject.is_trained]
    page = made | {"training": training_of(entries), "trained": trained, "curves": curves}
    page["checks"] = Checks([one.subject for one in entries], None)
    return Comparison(made, render_report("comparison.html", **page))

"""The receipt: the record of who trained, selected and tested each policy.

The web app imports this module, and calls its functions in a child process.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from study.reports import html
from study.reports.document import Report
from study.reports.receipt.values import Json
from study.reports.snapshot import Snapshot
from study.runs.record import RunRecord


@dataclass(frozen=True)
class Receipt:
    contents: Json
    report: Report

    @property
    def files(self) -> dict[str, str]:
        text = json.dumps(self.contents, indent=1, ensure_ascii=False, allow_nan=False)
        return {"receipt.json": f"{text}\n", "receipt.html": html.page(self.report)}


def make_receipt(runs: Sequence[RunRecord], snapshot: Snapshot | None, *, masked: bool) -> Receipt:
    """Describe the study's own runs, and then any others that are given."""
    from study.reports.receipt.contents import contents
    from study.reports.receipt.page import report

    made = contents(runs, snapshot, masked=masked)
    return Receipt(made, report(made))


def receipt_files(snapshot: Snapshot) -> dict[str, str]:
    """Return each file's text by its name, for an unmasked study that ran here."""
    return make_receipt((), snapshot, masked=False).files

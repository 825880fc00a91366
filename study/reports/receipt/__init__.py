"""The receipt: the record of who trained, selected and tested each policy.

Each part of receipt.json has a module of the same name. A class there stands for one object of
the file: its attributes are the keys, in the order in which they are set. Its properties are not
stored, and serve the page, whose words are in `templates/receipt/`.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from study.reports import html
from study.reports.document import Report
from study.reports.receipt.values import Json, as_json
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
    # The web app calls this in a child process, and must not load SciPy or Matplotlib itself.
    from study.reports.receipt.contents import Contents

    contents = Contents(runs, snapshot, masked=masked)
    return Receipt(as_json(contents), contents.page())

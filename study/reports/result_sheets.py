"""The export's tables of results."""

from study.analysis.results import Results
from study.reports.snapshot import Snapshot
from study.reports.spreadsheets import Column, Sheet


def result_sheets(snapshot: Snapshot, results: Results) -> list[Sheet]:
    arms = [
        row | {"do_nothing": snapshot.do_nothing(row["outcome"], row["arm"])}
        for row in results.arm_rows
    ]
    tables = {"contrasts.csv": [one.row for one in results.primary], "arms.csv": arms}
    if snapshot.design.exclusions:
        tables["contrasts-per-protocol.csv"] = [one.row for one in results.per_protocol]
    return [
        Sheet(name, [Column(key, "text", key) for key in rows[0]], rows)
        for name, rows in tables.items()
    ]

"""Recomputes the tables of results from participants.csv, panel.csv and the analysis plan."""

from collections.abc import Iterator
from functools import partial

from study.reports.export.codebook import labelled
from study.reports.export.transcripts import panel_columns
from study.reports.result_sheets import result_sheets
from study.reports.snapshot import Snapshot
from study.reports.spreadsheets import Sheet
from study.reports.wording import counted
from study.verification.checks import Check, Failed, Skipped, differences, require_none, run
from study.verification.export import Export
from study.verification.records import participant_rows

# These get a line even when there is no such table.
_REASONS_FOR_NONE = {
    "contrasts.csv": "The plan has no contrasts.",
    "contrasts-per-protocol.csv": "The plan has no exclusion rules.",
    "transfer.csv": "The panel has scored none of the planned contrasts.",
}
_NEEDS_THE_TASK = "do_nothing"


def result_checks(export: Export) -> Iterator[Check]:
    sheets: dict[str, Sheet] = {}

    def recompute() -> str:
        sheets.update(_recomputed(export))
        return ""

    if (analysis := run("results", recompute)).result == "failed":
        yield analysis
        return
    for name in _REASONS_FOR_NONE | sheets:
        yield run(name, partial(_compared, export, name, sheets.get(name)))


def _recomputed(export: Export) -> dict[str, Sheet]:
    design, rows = export.design, participant_rows(export)
    columns = export.header("participants.csv")
    panel = export.rows("panel.csv", panel_columns(design)) if "panel.csv" in export.entries else []
    snapshot = Snapshot(design, "", columns, rows, panel)
    sheets = result_sheets(snapshot, snapshot.analyse())
    labels = export.manifest.model_dump(include={"simulated", "pilot", "exploratory"})
    return {sheet.file: labelled(sheet, labels) for sheet in sheets}


def _compared(export: Export, name: str, sheet: Sheet | None) -> str:
    if sheet is None and name in export.entries:
        raise Failed(f"There should be no such table. {_REASONS_FOR_NONE[name]}")
    if sheet is None:
        raise Skipped(_REASONS_FOR_NONE[name])
    columns = [column for column in sheet.columns if column.name != _NEEDS_THE_TASK]
    found = export.rows(name, columns)
    if len(found) != len(sheet.rows):
        raise Failed(f"It has {counted(len(found), 'row')}, and should have {len(sheet.rows)}.")
    require_none(
        (
            difference
            for number, (own, row) in enumerate(zip(found, sheet.rows, strict=True), 2)
            for difference in differences(
                f"row {number}", own, {key: _plain(row.get(key)) for key in own}
            )
        ),
        "It is not what the data and the plan give.",
    )
    but = f", except for `{_NEEDS_THE_TASK}`" * (len(columns) < len(sheet.columns))
    return f"{counted(len(found), 'row')} recomputed{but}."


def _plain(cell: object) -> object:
    """As it would be read back from the file."""
    if isinstance(cell, str):
        return str(cell) or None
    return float(cell) if isinstance(cell, float) else cell

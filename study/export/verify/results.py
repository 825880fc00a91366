"""Recomputes the tables of results from the records and the analysis plan."""

from collections.abc import Iterator
from functools import partial

from study.common.formatting import counted
from study.common.spreadsheets import Sheet
from study.export.codebook import labelled
from study.export.manifest import AFTER_LOCK
from study.export.participants import described_columns
from study.export.result_sheets import later_contrasts_sheet, result_sheets
from study.export.verify.checks import Check, Failed, Skipped, differences, require_none, run
from study.export.verify.reader import Export
from study.protocol.analysis_spec import AnalysisSpec
from study.reports.agreement import AGREEMENT_COLUMNS, agreement_rows
from study.reports.snapshot import AFTER_THE_LOCK, Snapshot

# These get a line even when there is no such table.
_REASONS_FOR_NONE = {
    "contrasts.csv": "The plan has no contrasts.",
    "contrasts-per-protocol.csv": "The plan has no exclusion rules.",
    "transfer.csv": "The panel has scored none of the planned contrasts.",
}
# Any other table is taken for one of results.
_RECORDS = ("participants.csv", "panel.csv", "codebook.csv")
_LATER_RECORDS = (f"{AFTER_LOCK}participants.csv", f"{AFTER_LOCK}ratings.csv")
_RECORDS_MADE_HERE = ("messages.csv", "assignments.csv", "ratings.csv", *_LATER_RECORDS)
_NEEDS_THE_TASK = "do_nothing"
_SINCE_ANALYSIS_VERSION_2 = ("p_randomisation", "significant")


def result_checks(export: Export) -> Iterator[Check]:
    sheets: dict[str, Sheet] = {}

    def recompute() -> str:
        sheets.update(_recomputed(export))
        return ""

    if (analysis := run("results", recompute)).result == "failed":
        yield analysis
        return
    records = _RECORDS + _RECORDS_MADE_HERE if export.ran_here else _RECORDS
    present = (name for name in export.tables if name not in records)
    for name in dict.fromkeys([*_REASONS_FOR_NONE, *sheets, *present]):
        yield run(name, partial(_compared, export, name, sheets.get(name)))


def _as_analysed(export: Export) -> AnalysisSpec:
    """An export that names no version of the analysis is from 0.1.0, which had the first."""
    design = export.design
    named = "analysis_version" in design.model_fields_set
    return design if named else design.model_copy(update={"analysis_version": 1})


def _recomputed(export: Export) -> dict[str, Sheet]:
    design, rows = _as_analysed(export), export.participants
    columns = export.header("participants.csv")
    snapshot = Snapshot(design, "", columns, rows, export.panel)
    sheets = result_sheets(snapshot, snapshot.analyse())
    if export.ran_here and "ratings.csv" in export.entries:
        agreement = agreement_rows(export.protocol.ratings, export.ratings)
        sheets.append(Sheet("agreement.csv", AGREEMENT_COLUMNS, agreement))
    labels = export.manifest.model_dump(include={"simulated", "pilot", "exploratory"})
    return {sheet.file: labelled(sheet, labels) for sheet in sheets} | _after_lock(export)


def _after_lock(export: Export) -> dict[str, Sheet]:
    file = f"{AFTER_LOCK}participants.csv"
    if not export.manifest.lock or file not in export.entries:
        return {}
    design, names = AnalysisSpec.of(export.versions[-1].protocol), export.header(file)
    rows = export.rows(file, described_columns(names, design))
    later = Snapshot(design, "", names, rows, exploratory_because=AFTER_THE_LOCK)
    sheet = later_contrasts_sheet(later)
    return {AFTER_LOCK + sheet.file: sheet} if sheet.rows else {}


def _compared(export: Export, name: str, sheet: Sheet | None) -> str:
    if sheet is None and name in export.entries:
        reason = _REASONS_FOR_NONE.get(name, "It can't be recomputed from the data and the plan.")
        raise Failed(f"There should be no such table. {reason}")
    if sheet is None:
        raise Skipped(_REASONS_FOR_NONE[name])
    older = not _as_analysed(export).guards_small_samples
    absent = _SINCE_ANALYSIS_VERSION_2 if older else ()
    if added := [column for column in export.header(name) if column in absent]:
        raise Failed(f"It has a column {added[0]!r}, which its version of the analysis lacks.")
    columns = [one for one in sheet.columns if one.name not in (_NEEDS_THE_TASK, *absent)]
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
    but = f", except for `{_NEEDS_THE_TASK}`" if _NEEDS_THE_TASK in export.header(name) else ""
    how = " as sim2human 0.1.0 did, with no rule for small samples" if older else ""
    return f"{counted(len(found), 'row')} recomputed{how}{but}."


def _plain(cell: object) -> object:
    """As it would be read back from the file."""
    if isinstance(cell, str):
        return str(cell) or None
    return float(cell) if isinstance(cell, float) else cell

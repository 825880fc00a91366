"""Recomputes the exploratory contrasts that take in what came after the data lock."""

from study.common.spreadsheets import Sheet
from study.export.after_lock import PREFIX, contrasts
from study.export.participants import described_columns
from study.export.verify.reader import Export
from study.export.verify.registration import versions
from study.protocol.analysis_spec import AnalysisSpec
from study.reports.snapshot import AFTER_THE_LOCK, Snapshot

PARTICIPANTS = f"{PREFIX}participants.csv"
RECORDS = (PARTICIPANTS, f"{PREFIX}ratings.csv")


def recomputed(export: Export) -> dict[str, Sheet]:
    if not export.manifest.lock or PARTICIPANTS not in export.entries:
        return {}
    design, names = AnalysisSpec.of(versions(export)[-1].protocol), export.header(PARTICIPANTS)
    rows = export.rows(PARTICIPANTS, described_columns(names, design))
    sheet = contrasts(Snapshot(design, "", names, rows, exploratory_because=AFTER_THE_LOCK))
    return {PREFIX + sheet.file: sheet} if sheet.rows else {}

"""Recomputes the exploratory contrasts that take in what came after the data lock."""

from study.protocol.design import Design
from study.reports.export.after_lock import PREFIX, contrasts
from study.reports.export.participants import described_columns
from study.reports.snapshot import AFTER_THE_LOCK, Snapshot
from study.reports.spreadsheets import Sheet
from study.verification.export import Export
from study.verification.registration import versions

PARTICIPANTS = f"{PREFIX}participants.csv"
RECORDS = (PARTICIPANTS, f"{PREFIX}ratings.csv")


def recomputed(export: Export) -> dict[str, Sheet]:
    if not export.manifest.lock or PARTICIPANTS not in export.entries:
        return {}
    design, names = Design.of(versions(export)[-1].protocol), export.header(PARTICIPANTS)
    rows = export.rows(PARTICIPANTS, described_columns(names, design))
    sheet = contrasts(Snapshot(design, "", names, rows, exploratory_because=AFTER_THE_LOCK))
    return {PREFIX + sheet.file: sheet} if sheet.rows else {}

"""Checks ids against the export from Prolific's own site, where its API can't be asked."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.recruiting.prolific import recognition, statuses
from app.recruiting.prolific.api import RemoteSubmission
from app.recruiting.prolific.context import open_listing
from app.recruiting.prolific.reconciling import store
from app.recruiting.prolific.study_links import PROLIFIC_ID
from app.storage.audit import log
from app.storage.database import Database
from app.storage.recruiting_tables import Submission
from app.storage.tables import Participant, Study
from app.studies import lifecycle
from study.common.errors import UserError
from study.importing.reading.grids import Row, TableFile, as_text
from study.importing.reading.tables import MissingColumn, find_table

SUBMISSION, PARTICIPANT, STATUS = "Submission id", "Participant id", "Status"
TIMES = ("Started at", "Completed at", "Reviewed at", "Archived at")
# How far our clock may be behind Prolific's.
CLOCK_SKEW_SECONDS = 300
_DOWNLOAD = "Download the demographic data from the study's submissions page on Prolific."


@dataclass(frozen=True)
class Export:
    submissions: list[RemoteSubmission]
    # The file does not say when it was downloaded, but that was after every time in it.
    latest_time: float


def read_export(file: TableFile) -> Export:
    try:
        table = find_table(file, columns=[SUBMISSION, PARTICIPANT, STATUS])
    except MissingColumn as error:
        raise UserError(f"{error} {_DOWNLOAD}") from None
    names = (SUBMISSION, PARTICIPANT, STATUS, "Completion code", *TIMES)
    positions = {name: table.column(name) for name in names if table.columns(name)}

    def cell(row: Row, name: str) -> str:
        return as_text(row.cell(positions[name])) if name in positions else ""

    submissions, latest = {}, 0.0
    for row in table.rows:
        id, pid = cell(row, SUBMISSION).lower(), cell(row, PARTICIPANT).lower()
        if not (id or pid):
            continue
        # A row that was passed over would make a real person look made up.
        if not (PROLIFIC_ID.fullmatch(id) and PROLIFIC_ID.fullmatch(pid or id)):
            raise UserError(
                f"Line {row.line} of {file.name} lacks two ids of 24 letters and digits. "
                f"{_DOWNLOAD} Use that file as it is."
            )
        times = {name: _time(cell(row, name)) for name in TIMES}
        latest = max([latest, *(one.timestamp() for one in times.values() if one)])
        submissions[id] = RemoteSubmission.model_validate(
            {
                "id": id,
                "participant": pid,
                "status": cell(row, STATUS).upper(),
                "entered_code": cell(row, "Completion code") or None,
                "started_at": times["Started at"],
                "completed_at": times["Completed at"],
            }
        )
    return Export(list(submissions.values()), min(latest, time.time()))


def check(database: Database, name: str, export: Export, *, complete: bool, actor: str) -> None:
    """`complete` is the researcher's word that every real participant is in an export by now."""
    with database.write() as db:
        lifecycle.lock(db, study := lifecycle.find(db, name))
        listing = open_listing(db, study)
        if study.simulated or listing.forgotten:
            raise UserError(f"The study {name!r} holds no Prolific ids to check.")
        entrants = db.scalars(recognition.entrants(study)).all()
        looked_for = _covered(export, entrants, complete=complete)
        stale = export.latest_time < listing.checked_at
        store(db, study, _news(db, study, export.submissions, stale=stale))
        listing.checked_at = max(listing.checked_at, export.latest_time)
        detail = f"{len(export.submissions):,} listed{', said to be complete' if complete else ''}"
        log(db, study, actor, "checked ids against Prolific's export", detail)
    with database.write() as db:
        recognition.mark(db, lifecycle.find(db, name), looked_for, actor=actor)


def _covered(export: Export, entrants: Sequence[Participant], *, complete: bool) -> list[int]:
    """Return the participants who, if they are real, must be in this export."""
    listed = {one.id for one in export.submissions}
    # Several Prolific studies can send people to one link, and each has its own export.
    studies = {one.prolific_study for one in entrants if one.prolific_submission in listed}
    if not studies:
        raise UserError(
            "Nobody came to this study with a submission that is in that file, so it may be "
            f"another study's. Nothing was changed. {_DOWNLOAD}"
        )
    in_time = export.latest_time - CLOCK_SKEW_SECONDS
    return [
        one.id
        for one in entrants
        if complete
        or (one.prolific_study in studies and one.arrived_at < in_time)
        or one.prolific_submission in listed
        or not PROLIFIC_ID.fullmatch(one.prolific_pid or "")
    ]


def _news(
    db: Session, study: Study, submissions: list[RemoteSubmission], *, stale: bool
) -> list[RemoteSubmission]:
    """Leave out the rows that would put an older status in place of a newer one."""
    stored = {one.id: one for one in db.scalars(select(Submission))}

    def is_news(row: RemoteSubmission) -> bool:
        if (known := stored.get(row.id)) is None:
            return True
        if known.study_id != study.id:
            raise UserError(f"That file is another study's, so nothing was changed. {_DOWNLOAD}")
        # An approval is final, and no submission goes back to being under way.
        if known.status == statuses.APPROVED:
            return False
        return not stale or row.status == statuses.APPROVED or known.status in statuses.UNDER_WAY

    return list(filter(is_news, submissions))


def _time(text: str) -> datetime | None:
    """A time that has lost its zone, as in a spreadsheet, proves nothing."""
    with suppress(ValueError):
        if (at := datetime.fromisoformat(text)).tzinfo:
            return at
    return None

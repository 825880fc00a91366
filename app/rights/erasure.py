"""Clears what withdrawal and retention deleted out of the other files that still hold it."""

from contextlib import suppress

from sqlalchemy import Select, func, select

from app.rights.retention import IDS_REMOVED, TEXT_REMOVED
from app.settings import Settings
from app.storage.audit import SYSTEM, log
from app.storage.backups import BEFORE_UPGRADING
from app.storage.database import Database
from app.storage.scratch import remove_abandoned
from app.storage.tables import LogEntry, Participant, Rehearsal

# While a long read is in the way, participants' writes wait this long at each try.
RETRY_WAIT_SECONDS = 0.05
# With the revision, the date and the time. A backup that a user named never has this shape.
_UPGRADE_BACKUPS = f"{BEFORE_UPGRADING}-{'[0-9]' * 4}-{'[0-9]' * 8}-{'[0-9]' * 6}.zip"


class Eraser:
    """Goes by the database's record of deletions, so it finishes what any process began."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._cleared = 0

    def tend(self, *, wait_seconds: float = RETRY_WAIT_SECONDS) -> bool:
        """Return False if a long read is in the way, so that it must be tried again."""
        remove_abandoned(self._settings.home)
        with self._database.read() as db:
            deletions = sum(db.scalars(one).one() for one in _deletions())
        if deletions != self._cleared:
            self._delete_upgrade_backups()
            if self._database.scrub(wait_seconds=wait_seconds):
                self._cleared = deletions
        return deletions == self._cleared

    def _delete_upgrade_backups(self) -> None:
        """Nobody asked for these, so nobody can be expected to delete them."""
        for path in self._settings.backups.glob(_UPGRADE_BACKUPS):
            # Another worker may be first.
            with suppress(FileNotFoundError):
                if self._has_deleted_data(taken_at=path.stat().st_mtime):
                    path.unlink()
                    with self._database.write() as db:
                        reason = f"{path.name} held data that have since been deleted."
                        log(db, None, SYSTEM, "deleted a backup", reason)

    def _has_deleted_data(self, *, taken_at: float) -> bool:
        withdrawals, retentions = _deletions()
        withdrawals = withdrawals.where(
            Participant.arrived_at <= taken_at,
            Participant.withdrawn_at >= taken_at,
            ~Participant.preview,
            Participant.study_id.not_in(select(Rehearsal.study_id)),
        )
        retentions = retentions.where(LogEntry.at >= taken_at)
        with self._database.read() as db:
            return any(db.scalar(one) for one in (withdrawals, retentions))


def _deletions() -> tuple[Select[int], Select[int]]:
    """Count the withdrawals, and the times that retention has been applied."""
    retentions = LogEntry.action.in_((IDS_REMOVED, TEXT_REMOVED))
    return (
        select(func.count(Participant.withdrawn_at)),
        select(func.count(LogEntry.id)).where(retentions),
    )

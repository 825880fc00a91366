"""Clears what withdrawal and retention deleted out of the other files that still hold it."""

from contextlib import suppress

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.audit import SYSTEM, log
from app.rights.retention import IDS_REMOVED, TEXT_REMOVED
from app.settings import Settings
from app.storage.backups import BEFORE_UPGRADING
from app.storage.database import Database
from app.storage.scratch import remove_abandoned
from app.storage.tables import LogEntry, Participant

# While a long read is in the way, participants' writes wait this long at each try.
RETRY_WAIT_SECONDS = 0.05


class Eraser:
    """Goes by the database's record of deletions, so it finishes what any process began."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._cleared = 0

    def tend(self, *, wait_seconds: float = RETRY_WAIT_SECONDS) -> bool:
        """Return False if a long read is in the way, so that it must be tried again."""
        remove_abandoned(self._settings.home)
        with self._database.read() as db:
            deletions, latest = _deletions(db)
        if deletions != self._cleared:
            self._delete_upgrade_backups(before=latest)
            if self._database.scrub(wait_seconds=wait_seconds):
                self._cleared = deletions
        return deletions == self._cleared

    def _delete_upgrade_backups(self, *, before: float) -> None:
        """Nobody asked for these, so nobody can be expected to delete them."""
        for path in self._settings.backups.glob(f"{BEFORE_UPGRADING}-*.zip"):
            # Another worker may be first.
            with suppress(FileNotFoundError):
                if path.stat().st_mtime <= before:
                    path.unlink()
                    with self._database.write() as db:
                        reason = f"{path.name} held data that have since been deleted."
                        log(db, None, SYSTEM, "deleted a backup", reason)


def _deletions(db: Session) -> tuple[int, float]:
    """Return how many there have been, and the time of the latest."""
    withdrawals = select(Participant.withdrawn_at.label("at"))
    retentions = select(LogEntry.at).where(LogEntry.action.in_((IDS_REMOVED, TEXT_REMOVED)))
    at = withdrawals.union_all(retentions).subquery().c.at
    number, latest = db.execute(select(func.count(at), func.max(at))).one()
    return number, latest or 0

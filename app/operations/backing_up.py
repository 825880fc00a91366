"""Takes a backup that someone asked for, and logs it."""

from pathlib import Path

from sqlalchemy import ColumnElement, Connection, insert, inspect, select

from app.audit import COMMAND_LINE
from app.settings import Settings
from app.storage.backups import write_backup
from app.storage.database import UNAVAILABLE, Database, explain
from app.storage.tables import DataLock, LogEntry, Rehearsal, Status, Study
from study.dialogue.model import storable
from study.errors import UserError

BACKED_UP, BACKED_UP_UNLOCKED = "took a backup", "backed up before the data were locked"


def back_up(database: Database, settings: Settings, path: Path) -> list[str]:
    """Return the studies' names. The schema may be an older one, so no whole row is loaded."""
    write_backup(database, path, settings, weights=True)
    try:
        with database.transaction() as connection:
            entry = insert(LogEntry).values(actor=COMMAND_LINE)
            connection.execute(entry.values(action=BACKED_UP, detail=storable(path.name)))
            # A backup holds arms and outcomes, which a restored copy would show off this record.
            for study in _collecting(connection):
                connection.execute(entry.values(action=BACKED_UP_UNLOCKED, study_id=study))
            return list(connection.scalars(select(Study.name).order_by(Study.id)))
    except UNAVAILABLE as error:
        raise UserError(
            f"The backup in {path} is whole, but the database could not log it: {explain(error)}."
        ) from None


def _collecting(connection: Connection) -> list[int]:
    under_way: ColumnElement[bool] = Study.status.in_((Status.OPEN, Status.PAUSED))
    if inspect(connection).has_table(DataLock.__tablename__):
        under_way |= (Study.status == Status.CLOSED) & Study.id.not_in(select(DataLock.study_id))
    real = Study.pilot_of_id.is_(None) & Study.id.not_in(select(Rehearsal.study_id))
    return list(connection.scalars(select(Study.id).where(under_way, real).order_by(Study.id)))

"""A backup is a zip file: one moment of the database as an SQLite file, and the home's weights."""

import json
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import sqlalchemy as sa
from sqlalchemy import Connection
from sqlalchemy.exc import DatabaseError

from app.settings import Settings
from app.storage import schema
from app.storage.audit import COMMAND_LINE
from app.storage.database import UNAVAILABLE, Database, explain
from app.storage.scratch import scratch_folder
from app.storage.tables import DataLock, LogEntry, Rehearsal, Status, Study
from study.common.errors import UserError
from study.dialogue.model import storable
from study.simulators.fit_record import FIT_FILE
from study.simulators.weights import ModelStore

FORMAT = 1
MANIFEST, ROWS, MODELS, SIMULATORS = "backup.json", "sim2human.db", "models", "simulators"
# How the name begins of a backup that an upgrade took by itself.
BEFORE_UPGRADING = "before-upgrading"
BACKED_UP, BACKED_UP_UNLOCKED = "took a backup", "backed up before the data were locked"
ROWS_AT_ONCE = 2000


@dataclass(frozen=True)
class Backup:
    taken_at: float
    # With today's schema, whatever it was written with.
    database: Database
    models: ModelStore
    simulators: list[Path]


def back_up(database: Database, settings: Settings, path: Path) -> list[str]:
    """Return the studies' names. The schema may be an older one, so no whole row is loaded."""
    write_backup(database, path, settings, weights=True)
    try:
        with database.transaction() as connection:
            entry = sa.insert(LogEntry).values(actor=COMMAND_LINE)
            connection.execute(entry.values(action=BACKED_UP, detail=storable(path.name)))
            # A backup holds arms and outcomes, which a restored copy would show off this record.
            for study in _collecting(connection):
                connection.execute(entry.values(action=BACKED_UP_UNLOCKED, study_id=study))
            return list(connection.scalars(sa.select(Study.name).order_by(Study.id)))
    except UNAVAILABLE as error:
        raise UserError(
            f"The backup in {path} is whole, but the database could not log it: {explain(error)}."
        ) from None


def write_backup(database: Database, path: Path, settings: Settings, *, weights: bool) -> None:
    """It takes no lock, and the file appears whole or not at all."""
    try:
        if path.exists():
            raise UserError(f"{path} already exists. Choose a new name for the backup.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(path.parent, home=settings.make_home()) as scratch:
            rows, draft = scratch / ROWS, scratch / "draft.zip"
            manifest = {"format": FORMAT, "taken_at": time.time()}
            _copy_out(database, rows)
            # It holds participants' words and ids.
            draft.touch(0o600)
            with draft.open("wb") as file:
                with ZipFile(
                    file, "w", ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
                ) as archive:
                    archive.writestr(MANIFEST, json.dumps(manifest))
                    archive.write(rows, ROWS)
                    if weights:
                        _add_weights(archive, settings)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. No backup was made.") from None
    except DatabaseError as error:
        raise UserError(f"Can't back up to {path}: {explain(error)}. No backup was made.") from None


@contextmanager
def open_backup(path: Path, home: Path) -> Iterator[Backup]:
    with scratch_folder(home, home=home) as scratch:
        taken_at = _unpack(path, scratch)
        with closing(_sqlite(scratch / ROWS)) as database:
            try:
                with database.changing_schema() as connection:
                    if schema.revision_of(connection) is None:
                        raise _not_a_backup(path)
                    schema.upgrade(connection)
            except DatabaseError as error:
                raise UserError(f"Can't read the database in {path}: {explain(error)}.") from None
            models, simulators = ModelStore(scratch / MODELS), _fitted_in(scratch / SIMULATORS)
            yield Backup(taken_at, database, models, simulators)


def tables_of(connection: Connection) -> list[sa.Table]:
    """As the database has them, which may be older than our code. Parents come first."""
    found = sa.MetaData()
    found.reflect(connection)
    return [one for one in found.sorted_tables if one.name != "alembic_version"]


def copy_rows(source: Connection, target: Connection) -> None:
    """Replace the target's rows. The two have one schema, and either may be of either kind."""
    tables = tables_of(target)
    for one in reversed(tables):
        target.execute(sa.delete(one))
    for one in tables:
        # JSON goes as text, which keeps its keys' order and the two kinds of null.
        texts = {own.name for own in one.c if isinstance(own.type, sa.JSON)}
        read = [
            sa.cast(own, sa.Text).label(own.name) if own.name in texts else own for own in one.c
        ]
        written = [sa.column(own.name, None if own.name in texts else own.type) for own in one.c]
        query = (
            sa.select(*read).order_by(*one.primary_key).execution_options(yield_per=ROWS_AT_ONCE)
        )
        for rows in source.execute(query).mappings().partitions():
            target.execute(sa.insert(sa.table(one.name, *written)), [dict(row) for row in rows])
        numbered = "id" in one.c and isinstance(one.c.id.type, sa.Integer)
        if numbered and target.dialect.name == "postgresql":
            counter = sa.func.pg_get_serial_sequence(one.name, "id")
            target.execute(sa.select(sa.func.setval(counter, sa.func.max(one.c.id))))


def _copy_out(database: Database, path: Path) -> None:
    with database.snapshot() as source, closing(_sqlite(path)) as copy:
        revision = schema.revision_of(source)
        assert revision
        with copy.changing_schema() as target:
            schema.upgrade(target, revision)
            copy_rows(source, target)
        # Closing would do this too, but would not tell us of a full disk.
        copy.scrub()


def _fitted_in(folder: Path) -> list[Path]:
    return sorted(path.parent for path in folder.glob(f"[!.]*/{FIT_FILE}"))


def _add_weights(archive: ZipFile, settings: Settings) -> None:
    store = settings.model_store
    folders = {
        MODELS: [store.folder / name for name in store.names()],
        SIMULATORS: _fitted_in(settings.simulators),
    }
    for kind, own in folders.items():
        for folder in own:
            for file in filter(Path.is_file, folder.rglob("*")):
                archive.write(file, f"{kind}/{file.relative_to(folder.parent)}")


def _unpack(path: Path, folder: Path) -> float:
    try:
        with ZipFile(path) as archive:
            manifest = json.loads(archive.read(MANIFEST))
            if manifest["format"] != FORMAT:
                raise UserError(f"{path} was written by a newer sim2human. Upgrade sim2human.")
            kinds = f"{MODELS}/", f"{SIMULATORS}/"
            weights = [name for name in archive.namelist() if name.startswith(kinds)]
            archive.extractall(folder, [ROWS, *weights])
            return float(manifest["taken_at"])
    except OSError as error:
        raise UserError(f"Can't unpack {path}: {error.strerror}.") from None
    except (BadZipFile, EOFError, KeyError, RuntimeError, TypeError, ValueError, zlib.error):
        raise _not_a_backup(path) from None


def _not_a_backup(path: Path) -> UserError:
    return UserError(
        f"{path} is damaged, or was not made by `sim2human backup`. Nothing was restored."
    )


def _sqlite(path: Path) -> Database:
    return Database(sa.URL.create("sqlite", database=str(path)))


def _collecting(connection: Connection) -> list[int]:
    under_way: sa.ColumnElement[bool] = Study.status.in_((Status.OPEN, Status.PAUSED))
    if sa.inspect(connection).has_table(DataLock.__tablename__):
        under_way |= (Study.status == Status.CLOSED) & Study.id.not_in(sa.select(DataLock.study_id))
    real = Study.pilot_of_id.is_(None) & Study.id.not_in(sa.select(Rehearsal.study_id))
    return list(connection.scalars(sa.select(Study.id).where(under_way, real).order_by(Study.id)))

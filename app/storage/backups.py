"""A backup is a zip file: one moment of the database as an SQLite file, and studies' adapters."""

import json
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import URL
from sqlalchemy.exc import DatabaseError

from app.storage import schema
from app.storage.copying import copy_rows
from app.storage.database import Database, explain
from study.errors import UserError
from study.runs.weights import ModelStore

FORMAT = 1
MANIFEST, ROWS, MODELS = "backup.json", "sim2human.db", "models"


@dataclass(frozen=True)
class Backup:
    taken_at: float
    # With today's schema, whatever it was written with.
    database: Database
    models: ModelStore


def write_backup(database: Database, path: Path, models: ModelStore | None = None) -> None:
    """It takes no lock, and the file appears whole or not at all."""
    try:
        if path.exists():
            raise UserError(f"{path} already exists. Choose a new name for the backup.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".backup-", dir=path.parent) as scratch:
            rows, draft = Path(scratch, ROWS), Path(scratch, "draft.zip")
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
                    if models:
                        _add_models(archive, models)
                file.flush()
                os.fsync(file.fileno())
            draft.rename(path)
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. No backup was made.") from None
    except DatabaseError as error:
        raise UserError(f"Can't back up to {path}: {explain(error)}. No backup was made.") from None


@contextmanager
def open_backup(path: Path, scratch_in: Path) -> Iterator[Backup]:
    with TemporaryDirectory(prefix=".restoring-", dir=scratch_in) as scratch:
        taken_at = _unpack(path, Path(scratch))
        with closing(_sqlite(Path(scratch, ROWS))) as database:
            try:
                with database.changing_schema() as connection:
                    if schema.revision_of(connection) is None:
                        raise _not_a_backup(path)
                    schema.upgrade(connection)
            except DatabaseError as error:
                raise UserError(f"Can't read the database in {path}: {explain(error)}.") from None
            yield Backup(taken_at, database, ModelStore(Path(scratch, MODELS)))


def _copy_out(database: Database, path: Path) -> None:
    with database.snapshot() as source, closing(_sqlite(path)) as copy:
        revision = schema.revision_of(source)
        assert revision
        with copy.changing_schema() as target:
            schema.upgrade(target, revision)
            copy_rows(source, target)
        # Closing would do this too, but would not tell us of a full disk.
        copy.scrub()


def _add_models(archive: ZipFile, models: ModelStore) -> None:
    for name in models.names():
        for file in (models.folder / name).iterdir():
            archive.write(file, f"{MODELS}/{name}/{file.name}")


def _unpack(path: Path, folder: Path) -> float:
    try:
        with ZipFile(path) as archive:
            manifest = json.loads(archive.read(MANIFEST))
            if manifest["format"] != FORMAT:
                raise UserError(f"{path} was written by a newer sim2human. Upgrade sim2human.")
            models = [name for name in archive.namelist() if name.startswith(f"{MODELS}/")]
            archive.extractall(folder, [ROWS, *models])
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
    return Database(URL.create("sqlite", database=str(path)))

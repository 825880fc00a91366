"""Opens the database that the settings name, and brings its schema up to date."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, make_url, select
from sqlalchemy.exc import ArgumentError, DatabaseError

from app.settings import Settings
from app.storage import schema
from app.storage.account_tables import KeyBinding
from app.storage.backups import BEFORE_UPGRADING, write_backup
from app.storage.database import UNAVAILABLE, Database, explain
from app.storage.scratch import remove_abandoned
from study.common.errors import UserError
from study.dialogue.endpoint import Binding, keys_checked_by

_DRIVERS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
}


@contextmanager
def open_database(
    settings: Settings, *, create: bool = True, migrate: bool = True
) -> Iterator[Database]:
    """Without `create`, a mistyped setting is refused and leaves nothing behind."""
    url = _url(settings)
    # The query can hold a password too.
    named = url.set(query={}).render_as_string()
    missing = UserError(
        f"There is no sim2human database at {named}. Check SIM2HUMAN_HOME and "
        "SIM2HUMAN_DATABASE_URL, or make one with `sim2human serve` or `sim2human study create`."
    )
    if not create and url.drivername == "sqlite" and not Path(url.database or "").exists():
        raise missing
    if settings.database_url is None:
        settings.make_home()
    remove_abandoned(settings.home)
    with closing(Database(url)) as database:
        try:
            with database.snapshot() as connection:
                found = schema.revision_of(connection)
            if found is None and not create:
                raise missing
            if migrate and found != schema.revisions()[0]:
                _migrate(database, settings)
        except DatabaseError as error:
            raise UserError(
                f"Can't open the database {named}: {explain(error)}. Check "
                "SIM2HUMAN_DATABASE_URL and SIM2HUMAN_HOME."
            ) from None
        try:
            # Editors write what is stored here, so its addresses can't be trusted with any key.
            with keys_checked_by(BoundKeys(database)):
                yield database
        except UNAVAILABLE as error:
            raise UserError(
                f"The database {named} failed: {explain(error)}. Put that right, and try again."
            ) from None


def read_bindings(connection: Connection) -> set[Binding]:
    rows = connection.execute(select(KeyBinding.variable, KeyBinding.host))
    return {Binding(*row) for row in rows}


class BoundKeys:
    """Says whether a key is bound to a host. It reads each time, so changes apply at once."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: set[Binding] | None = None

    def __call__(self, binding: Binding) -> bool:
        try:
            with self._database.snapshot() as connection:
                self._known = read_bindings(connection)
        except UNAVAILABLE:
            # Replies and training go on while the database is down.
            if self._known is None:
                raise
        return binding in self._known


def _migrate(database: Database, settings: Settings) -> None:
    kept: Path | None = None
    try:
        with database.changing_schema() as connection:
            # Read again under the lock, since another process may have been first.
            found = schema.revision_of(connection)
            if database.is_sqlite and found not in (None, schema.revisions()[0]):
                name = f"{BEFORE_UPGRADING}-{found}-{time.strftime('%Y%m%d-%H%M%S')}.zip"
                write_backup(database, path := settings.backups / name, settings, weights=False)
                kept = path
            schema.upgrade(connection)
    except Exception:
        # Nothing has changed, and a server that keeps restarting would fill the disk with these.
        if kept:
            kept.unlink()
        raise


def _url(settings: Settings) -> URL:
    if settings.database_url is None:
        return URL.create("sqlite", database=str(settings.home / "sim2human.db"))
    try:
        url = make_url(settings.database_url)
        if url.database in (None, "", ":memory:"):
            raise KeyError(url.database)
        return url.set(drivername=_DRIVERS[url.get_backend_name()])
    except (ArgumentError, KeyError, ValueError):
        raise UserError(
            "SIM2HUMAN_DATABASE_URL is not a database that sim2human can use. Write it as "
            "sqlite:///path/to/file.db or postgresql://user:password@host/name."
        ) from None

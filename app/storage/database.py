"""Short transactions, on SQLite or PostgreSQL."""

import errno
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from uuid import uuid4

from sqlalchemy import URL, Connection, Select, create_engine, event, exc, func, select
from sqlalchemy.orm import Session

from study.common.errors import UserError

THREADS = 64
# Four workers then fit in PostgreSQL's default of 100, with room for reports and commands.
POSTGRESQL_CONNECTIONS = 20
# What a database raises when it is down, full or too busy, whatever was asked of it.
UNAVAILABLE = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)

_MIGRATION_LOCK = 0x5132
_SQLITE_PRAGMAS = (
    "busy_timeout=30000",
    "journal_mode=WAL",
    "synchronous=FULL",
    "foreign_keys=ON",
    "secure_delete=ON",
)
# Without these, a machine that has vanished holds a thread for hours. The last is in milliseconds.
_POSTGRESQL_TIMEOUTS = {
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
# The same from the server's side, where a vanished worker's locks would stop all the others.
_POSTGRESQL_SESSION = """
    SET lock_timeout = '10s'; SET tcp_user_timeout = '25s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3
"""
# For a worker that is frozen, and whose machine still answers.
_GIVE_UP_WHEN_IDLE = "SET LOCAL idle_in_transaction_session_timeout = '30s'"


class Database:
    def __init__(self, url: URL) -> None:
        self.url = url
        # Names this process in the leases that it takes.
        self.worker = uuid4().hex
        self.is_sqlite = url.drivername == "sqlite"
        # Why the latest write failed, if it did.
        self.trouble: Exception | None = None
        self._writer, self._turnstile = self._lock(), self._lock()
        timeouts = {key: one for key, one in _POSTGRESQL_TIMEOUTS.items() if key not in url.query}
        self._engine = create_engine(
            url,
            pool_size=THREADS + 4 if self.is_sqlite else POSTGRESQL_CONNECTIONS,
            max_overflow=0,
            pool_pre_ping=not self.is_sqlite,
            pool_use_lifo=True,
            hide_parameters=True,
            connect_args={} if self.is_sqlite else timeouts,
        )
        if self.is_sqlite:
            event.listen(self._engine, "connect", _configure_sqlite)
        else:
            event.listen(self._engine, "connect", _configure_postgresql)

    @contextmanager
    def read(self) -> Iterator[Session]:
        """Yield one consistent snapshot."""
        with self.snapshot() as connection, Session(connection) as db:
            yield db

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Yield a transaction that commits when the block ends without an error."""
        # These queue twice, so that a chat's transaction waits for one of them at most.
        with self._turnstile, self.transaction() as connection, session_on(connection) as db:
            yield db

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """As `read`, without the ORM."""
        with self._engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ").begin()
            yield connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """As `write`, without the ORM."""
        try:
            with self._writer, self._engine.begin() as connection:
                connection.info["worker"] = self.worker
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    connection.exec_driver_sql(_GIVE_UP_WHEN_IDLE)
                yield connection
        except UNAVAILABLE as error:
            self.trouble = error
            raise
        self.trouble = None

    @contextmanager
    def changing_schema(self) -> Iterator[Connection]:
        with self._engine.connect() as connection, connection.begin():
            if self.is_sqlite:
                # SQLite alters a table by dropping it, which the rows that refer to it would
                # forbid. The connection is discarded afterwards, with this setting.
                connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
                connection.detach()
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql("SET LOCAL lock_timeout = 0")
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            yield connection
            if self.is_sqlite and connection.exec_driver_sql("PRAGMA foreign_key_check").first():
                raise UserError(
                    "The database has rows that refer to missing rows, so it was left as it "
                    "is. Restore it from a backup."
                )

    def scrub(self, *, wait_seconds: float = 1) -> bool:
        """Clear deleted text out of SQLite's files. Return False if a long read is in the way."""
        if not self.is_sqlite:
            return True
        with self._turnstile, self._writer, self._engine.connect() as connection:
            connection.detach()
            # Participants' writes queue behind this, so it must not wait long.
            connection.exec_driver_sql(f"PRAGMA busy_timeout={round(1000 * wait_seconds)}")
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy

    def close(self) -> None:
        self._engine.dispose()

    def _lock(self) -> AbstractContextManager[Any]:
        return threading.Lock() if self.is_sqlite else nullcontext()


@contextmanager
def session_on(connection: Connection) -> Iterator[Session]:
    """Use the ORM within a transaction that is under way."""
    with Session(connection, expire_on_commit=False) as db:
        yield db
        db.flush()


def lock_rows(db: Session, query: Select[Any], **values: object) -> None:
    db.flush()
    # A transaction that writes to SQLite has the whole database to itself.
    if db.get_bind().dialect.name != "sqlite":
        db.execute(query, values)


def is_disk_full(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno in (errno.ENOSPC, errno.EDQUOT)
    cause = getattr(error, "orig", None)
    code = getattr(cause, "sqlite_errorname", None) or getattr(cause, "sqlstate", None)
    return code in ("SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", "53100")


def explain(error: Exception) -> str:
    """Say why a database failed. Only the driver's later lines can quote a row."""
    if is_disk_full(error):
        return "its disk is full"
    if isinstance(error, exc.TimeoutError):
        return "all its connections are busy"
    return str(getattr(error, "orig", error)).partition("\n")[0]


def _configure_sqlite(connection: Any, _: object) -> None:
    # The driver would otherwise open transactions at moments of its own choosing.
    connection.isolation_level = None
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _configure_postgresql(connection: Any, _: object) -> None:
    connection.execute(_POSTGRESQL_SESSION)
    # A server that is tuned for speed would acknowledge what a crash can still take back.
    if connection.execute("SHOW synchronous_commit").fetchone()[0] == "off":
        connection.execute("SET synchronous_commit = on")
    connection.commit()

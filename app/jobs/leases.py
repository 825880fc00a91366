"""Leases, by which one worker at a time does a job: a reply, a panel or a rehearsal.

A worker takes a job for a few seconds, and renews the lease while it works. If it dies, the lease
expires and any worker may take the job. A worker that only stalled may still be working then, so
storing a job's result must be safe to do twice.

Each function that writes needs a transaction of `Database`, which knows this worker's name.
"""

import time
from typing import Any

from sqlalchemy import ColumnElement, Connection, update

from app.storage.base import Leased

LEASE_SECONDS = 10
# In place of a worker's name, for a job that any worker may take at once.
NOBODY = ""


def new_lease(connection: Connection) -> dict[str, Any]:
    """Return the columns of a job that this worker holds from now."""
    return {"worker": connection.info["worker"], "lease_until": time.time() + LEASE_SECONDS}


def expired(table: type[Leased]) -> ColumnElement[bool]:
    return table.lease_until < time.time()


def needs_renewing(job: Leased) -> bool:
    return job.lease_until < time.time() + LEASE_SECONDS / 2


def take(connection: Connection, table: type[Leased], job: ColumnElement[bool]) -> bool:
    """Return whether this worker got the job. Of several that try at once, one does."""
    free = expired(table) | (table.worker == NOBODY)
    taking = update(table).where(job, free).values(new_lease(connection))
    return connection.execute(taking).rowcount > 0


def renew(connection: Connection, table: type[Leased], jobs: ColumnElement[bool]) -> bool:
    """Return False if other workers have taken all of these jobs."""
    return _hold_until(connection, table, jobs, time.time() + LEASE_SECONDS)


def release(connection: Connection, table: type[Leased], jobs: ColumnElement[bool]) -> None:
    """Let another worker take these jobs at once."""
    _hold_until(connection, table, jobs, 0)


def _hold_until(
    connection: Connection, table: type[Leased], jobs: ColumnElement[bool], until: float
) -> bool:
    ours = update(table).where(jobs, table.worker == connection.info["worker"])
    return connection.execute(ours.values(lease_until=until)).rowcount > 0

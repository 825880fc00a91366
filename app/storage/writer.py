"""Runs the chats' transactions off the event loop."""

import asyncio
import threading
import time
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, Self, TypeVar

from sqlalchemy import Connection

from app.storage.database import UNAVAILABLE, Database

T = TypeVar("T")
_Write = tuple[Callable[[Connection], Any], asyncio.Future[Any]]

MOST_IN_A_COMMIT = 64
# In a crowd, fewer and larger commits take less CPU. It applies after one that was shared.
SECONDS_BETWEEN_COMMITS = 0.015
POSTGRESQL_THREADS = 4


class Writer:
    """On SQLite, all the work that is waiting shares one commit, and so one wait for the disk.

    PostgreSQL shares that wait by itself, and holding several people's locks could deadlock there.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._loop = asyncio.get_running_loop()
        self._writes: SimpleQueue[_Write | None] = SimpleQueue()
        count = 1 if database.is_sqlite else POSTGRESQL_THREADS
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]

    async def __aenter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._writes.put(None)
        for thread in self._threads:
            await asyncio.to_thread(thread.join)

    def commit(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        """Resolve once it is on disk. `work` may be run twice, so it must change nothing else."""
        future = self._loop.create_future()
        self._writes.put((work, future))
        return future

    def _work(self) -> None:
        not_before = 0.0
        while first := self._writes.get():
            writes = [first]
            if self._database.is_sqlite:
                time.sleep(max(not_before - time.monotonic(), 0))
                writes += self._others()
                if len(writes) > 1:
                    not_before = time.monotonic() + SECONDS_BETWEEN_COMMITS
            self._commit_together(writes)
        # For the next thread.
        self._writes.put(None)

    def _others(self) -> list[_Write]:
        writes: list[_Write] = []
        while len(writes) < MOST_IN_A_COMMIT - 1:
            try:
                write = self._writes.get_nowait()
            except Empty:
                break
            if write is None:
                self._writes.put(None)
                break
            writes.append(write)
        return writes

    def _commit_together(self, writes: Sequence[_Write]) -> None:
        try:
            with self._database.transaction() as connection:
                results = [work(connection) for work, _ in writes]
        except Exception as error:
            if len(writes) > 1 and not isinstance(error, UNAVAILABLE):
                # One person's fault must not fail the others.
                for write in writes:
                    self._commit_together([write])
                return
            results = [error] * len(writes)
        self._loop.call_soon_threadsafe(_resolve, writes, results)


def _resolve(writes: Sequence[_Write], results: Sequence[object]) -> None:
    for (_, future), result in zip(writes, results, strict=True):
        if future.cancelled():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)

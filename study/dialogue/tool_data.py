"""What an episode's tools work on: shared tables, and the few records that it has changed."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

Record = dict[str, Any]
# Records by their id, in tables by their name.
Tables = Mapping[str, Mapping[str, Record]]


class ToolError(Exception):
    """Raise it in a tool. The call then changes nothing, and the agent is told why."""


class Records:
    def __init__(self, tables: Tables) -> None:
        self._shared = tables
        self._changed: dict[tuple[str, str], Record] = {}
        # Those copied during the present call, which a rollback can simply drop.
        self._ours: set[tuple[str, str]] = set()

    def read(self, table: str, key: str) -> Record:
        """Return a record to look at. Other episodes share it, so never change it."""
        record = self._changed.get((table, key), self._shared[table].get(key))
        if record is None:
            raise ToolError(f"{key!r:.80} was not found in {table}")
        return record

    def edit(self, table: str, key: str) -> Record:
        """Return this episode's own copy of a record, to change in place."""
        if (table, key) not in self._ours:
            self.put(table, key, deepcopy(self.read(table, key)))
        return self._changed[table, key]

    def put(self, table: str, key: str, record: Record) -> None:
        self._changed[table, key] = record
        self._ours.add((table, key))

    def all(self, table: str) -> dict[str, Record]:
        """Return a table to look at, in its own order and with new records last."""
        own = {key: record for (name, key), record in self._changed.items() if name == table}
        return {**self._shared[table], **own}

    def changed(self) -> dict[tuple[str, str], Record]:
        """Return the records that differ from the shared ones, by table and id."""
        return {
            (table, key): record
            for (table, key), record in self._changed.items()
            if record != self._shared[table].get(key)
        }

    @contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        before, self._ours = dict(self._changed), set()
        try:
            yield
        except BaseException:
            self._changed = before
            raise
        finally:
            self._ours = set()

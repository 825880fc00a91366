"""Reads which hosts each API key may be sent to."""

from sqlalchemy import Connection, select

from app.storage.account_tables import KeyBinding
from app.storage.database import UNAVAILABLE, Database
from study.dialogue.endpoint import Binding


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

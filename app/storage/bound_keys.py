from sqlalchemy import Connection, select
from sqlalchemy.orm import Mapped, mapped_column

from app.storage.database import UNAVAILABLE, Database
from app.storage.tables import Base
from study.dialogue.endpoint import Binding


class KeyBinding(Base):
    """Lets the key in an environment variable be sent to one host."""

    __tablename__ = "key_bindings"

    variable: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str] = mapped_column(primary_key=True)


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

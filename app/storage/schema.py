"""The revisions of the schema, and moving a database between them."""

from functools import cache

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

from app.settings import BUNDLED
from study.common.errors import UserError


@cache
def revisions() -> list[str]:
    """The newest comes first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def revision_of(connection: Connection) -> str | None:
    """Return None for an empty database, and refuse one that we can't read."""
    found = MigrationContext.configure(connection).get_current_revision()
    if found not in (None, *revisions()):
        raise UserError(
            "This database was written by a newer sim2human, and has been left as it is. "
            "Upgrade sim2human."
        )
    return found


def upgrade(connection: Connection, to: str = "head") -> None:
    config = _config()
    config.attributes["connection"] = connection
    command.upgrade(config, to)


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(BUNDLED / "migrations").replace("%", "%%"))
    return config

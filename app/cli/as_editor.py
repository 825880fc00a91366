"""Runs a command for the console, which is not trusted with keys as the command line is."""

from contextlib import AbstractContextManager

from app.settings import Settings
from app.storage.opening import open_database


def as_an_editor() -> AbstractContextManager[object]:
    """While a process has the database open, it sends keys only where they are bound."""
    return open_database(Settings(), create=False, migrate=False)


if __name__ == "__main__":
    from app.cli.main import run

    with as_an_editor():
        run()

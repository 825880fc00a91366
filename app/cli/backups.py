from pathlib import Path
from typing import Annotated

import typer

from app.cli.output import stdout
from app.settings import Settings


def backup(out: Annotated[Path, typer.Option(help="A new file, such as backup.zip.")]) -> None:
    """Save the database, adapters and fitted simulators in one file. A study can carry on."""
    from app.storage.backups import back_up
    from app.storage.opening import open_database

    settings = Settings()
    # As it stands, so that a backup can come before an upgrade.
    with open_database(settings, create=False, migrate=False) as database:
        names = back_up(database, settings, out)
    stdout.print(f"Studies: {', '.join(names) or 'none'}")
    stdout.print(f"The backup is in {out}. It holds participants' ids and words: keep it private.")


def restore(file: Annotated[Path, typer.Argument(help="Made by `sim2human backup`.")]) -> None:
    """Bring a backup into a database that has no study, on SQLite or PostgreSQL."""
    from app.storage.opening import open_database
    from app.storage.tables import Status
    from app.studies import restoring

    settings = Settings()
    with open_database(settings) as database:
        states = restoring.restore(database, settings, file)
    stdout.print(f"Restored {file}. The accounts, limits and log are now the backup's.")
    for name, state in states.items():
        stdout.print(f"  {name}: {state}")
    if Status.PAUSED in states.values():
        stdout.print("Open studies are now paused. Resume one only after its original has stopped.")
    stdout.print("Withdrawals and bonuses since the backup are not in it. Check before you pay.")

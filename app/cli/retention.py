from typing import Annotated

import typer

from app.cli.output import stderr, stdout
from app.settings import Settings


def retention(
    days: Annotated[int, typer.Option(min=0, help="Only studies closed at least this long ago.")],
    text: Annotated[
        bool, typer.Option("--text", help="Also delete messages and free text.")
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", help="Do it. Without this, only list them.")
    ] = False,
) -> None:
    """Remove Prolific ids, demographics and links from closed studies, for good."""
    from app.rights import retention
    from app.rights.erasure import Eraser
    from app.runs.simulators.fits import slots
    from app.storage.audit import COMMAND_LINE
    from app.storage.opening import open_database
    from app.studies import lifecycle

    what = "identifiers and text" if text else "identifiers"
    settings = Settings()
    with open_database(settings, create=False) as database:
        with database.read() as db:
            found = retention.due(db, days=days, text=text)
        for one in found:
            label = f"{one.study.name} (closed {one.days_closed} days ago)"
            if one.obstacle:
                stderr.print(f"Left {label} as it is. {one.obstacle}")
            elif yes:
                with database.write() as db:
                    study = lifecycle.find(db, one.study.name)
                    retention.apply(db, study, text=text, actor=COMMAND_LINE)
                stdout.print(f"Removed {what} from {label}.")
                if text and slots(one.study.name):
                    stderr.print(
                        "Its fitted simulators can still repeat that text. Delete them in its "
                        "Simulators tab."
                    )
            else:
                stdout.print(f"Would remove {what} from {label}.")
        cleared = not yes or Eraser(database, settings).tend(wait_seconds=1)
    if not found:
        stdout.print(f"No study that closed {days} or more days ago still holds {what}.")
    elif not yes:
        stdout.print("Nothing was changed. Add --yes to do it; it can't be undone.")
    if not cleared:
        stderr.print(
            "Another program is reading the database, so its files still hold deleted bytes. The "
            "server clears them when that read ends. With no server running, run this again."
        )
    if yes and found and any((backups := settings.backups).glob("*.zip")):
        stderr.print(f"The backups in {backups} may still hold them. Delete those too.")
    if yes and any(one.obstacle for one in found):
        raise typer.Exit(1)

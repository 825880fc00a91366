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
    from app.audit import COMMAND_LINE
    from app.rights import retention
    from app.storage.opening import open_database
    from app.studies import lifecycle

    what = "identifiers and text" if text else "identifiers"
    with open_database(Settings(), create=False) as database:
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
            else:
                stdout.print(f"Would remove {what} from {label}.")
        database.scrub()
    if not found:
        stdout.print(f"No study that closed {days} or more days ago still holds {what}.")
    elif not yes:
        stdout.print("Nothing was changed. Add --yes to do it; it can't be undone.")
    if yes and found and any((backups := Settings().backups).glob("*.zip")):
        stderr.print(f"The backups in {backups} may still hold them. Delete those too.")
    if yes and any(one.obstacle for one in found):
        raise typer.Exit(1)

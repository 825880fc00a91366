"""Commands for whoever looks after the server: sign-in, limits, keys, backups and retention."""

from pathlib import Path
from typing import Annotated

import typer

from app.accounts import accounts, key_bindings, team
from app.cli.output import stderr, stdout
from app.settings import Settings
from app.storage.audit import COMMAND_LINE
from app.storage.backups import back_up
from app.storage.opening import open_database
from app.storage.tables import Status
from app.studies import chat_limits, lifecycle, restoring
from study.common.errors import UserError
from study.common.formatting import whole_number

Variable = Annotated[str, typer.Argument(help="The environment variable, such as MODEL_API_KEY.")]
Host = Annotated[str, typer.Argument(help="Such as https://models.example.org.")]


def sign_in(
    name: Annotated[
        str | None, typer.Argument(help="An account; by default the first owner.")
    ] = None,
) -> None:
    """Print a one-time link into the console."""
    with open_database(Settings()) as database, database.write() as db:
        researcher = accounts.first_owner(db) if name is None else accounts.find(db, name)
        link = team.new_link(db, researcher, actor=COMMAND_LINE)
    stderr.print("Open this path on your server, for example after http://127.0.0.1:8000")
    stdout.print(link)


def limit_chats(
    server: Annotated[
        str | None, typer.Argument(help="An arm's endpoint address, `local` or `functions`.")
    ] = None,
    chats: Annotated[str | None, typer.Argument(help="A number, or `none` for no limit.")] = None,
) -> None:
    """Show or set how many chats each model server is given at once. The rest wait in line."""
    with open_database(Settings(), create=False) as database, database.write() as db:
        if server is not None:
            if chats is None:
                raise UserError("Give a number of chats after the server, or `none`.")
            number = (
                None if chats == "none" else whole_number(chats, 1, chat_limits.MAX_CHATS, "chats")
            )
            chat_limits.set_limit(db, server, number, actor=COMMAND_LINE)
        known, servers = chat_limits.limits(db), chat_limits.servers(db)
    for name, studies in servers.items():
        most = f"{known[name]:,} at once" if name in known else "no limit"
        stdout.print(f"{name}: {most}" + (f" (used by {', '.join(studies)})" if studies else ""))


def list_keys() -> None:
    """List the bindings, and those that studies ask for."""
    with open_database(Settings(), create=False) as database, database.read() as db:
        bound, uses = key_bindings.bound(db), key_bindings.uses(db)
    for one in sorted(bound | uses.keys()):
        state = "bound" if one in bound else "not bound"
        studies = f" (named by {', '.join(uses[one])})" if one in uses else ""
        stdout.print(f"{one.variable} to {one.host}: {state}{studies}")
    if not (bound or uses):
        stdout.print("No key is bound.")


def bind(variable: Variable, host: Host) -> None:
    """Let studies and the console's runs send a key to a host."""
    binding = key_bindings.read_binding(variable, host)
    with open_database(Settings(), create=False) as database, database.write() as db:
        key_bindings.bind(db, binding, actor=COMMAND_LINE)
    stdout.print(f"The key in {binding.variable} may be sent to {binding.host}.")


def unbind(variable: Variable, host: Host) -> None:
    """Stop sending a key to a host, at once."""
    binding = key_bindings.read_binding(variable, host)
    with open_database(Settings(), create=False) as database, database.write() as db:
        if not key_bindings.unbind(db, binding, actor=COMMAND_LINE):
            raise UserError(
                f"{binding.variable} is not bound to {binding.host}. See `sim2human keys list`."
            )
    stdout.print(f"The key in {binding.variable} is no longer sent to {binding.host}.")


def backup(out: Annotated[Path, typer.Option(help="A new file, such as backup.zip.")]) -> None:
    """Save the database, adapters and fitted simulators in one file. A study can carry on."""
    settings = Settings()
    # As it stands, so that a backup can come before an upgrade.
    with open_database(settings, create=False, migrate=False) as database:
        names = back_up(database, settings, out)
    stdout.print(f"Studies: {', '.join(names) or 'none'}")
    stdout.print(f"The backup is in {out}. It holds participants' ids and words: keep it private.")


def restore(file: Annotated[Path, typer.Argument(help="Made by `sim2human backup`.")]) -> None:
    """Bring a backup into a database that has no study, on SQLite or PostgreSQL."""
    settings = Settings()
    with open_database(settings) as database:
        states = restoring.restore(database, settings, file)
    stdout.print(f"Restored {file}. The accounts, limits and log are now the backup's.")
    for name, state in states.items():
        stdout.print(f"  {name}: {state}")
    if Status.PAUSED in states.values():
        stdout.print("Open studies are now paused. Resume one only after its original has stopped.")
    stdout.print("Withdrawals and bonuses since the backup are not in it. Check before you pay.")


def apply_retention(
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
    from app.runs.simulators.fits import of_study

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
                if text and of_study(one.study.name):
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

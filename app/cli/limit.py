from typing import Annotated

import typer

from app.cli.output import stdout
from app.settings import Settings
from study.common.errors import UserError


def limit(
    server: Annotated[
        str | None, typer.Argument(help="An arm's endpoint address, or `local`.")
    ] = None,
    chats: Annotated[str | None, typer.Argument(help="A number, or `none` for no limit.")] = None,
) -> None:
    """Show or set how many chats each model server is given at once. The rest wait in line."""
    from app.forms import whole_number
    from app.storage.audit import COMMAND_LINE
    from app.storage.opening import open_database
    from app.studies import chat_limits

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

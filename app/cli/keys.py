from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.output import stderr, stdout
from app.settings import Settings
from study.common.errors import UserError

if TYPE_CHECKING:
    from app.storage.database import Database
    from study.protocol.resolved import ResolvedProtocol
    from study.protocol.schema import Protocol


Variable = Annotated[str, typer.Argument(help="The environment variable, such as MODEL_API_KEY.")]
Host = Annotated[str, typer.Argument(help="Such as https://models.example.org.")]


def list_keys() -> None:
    """List the bindings, and those that studies ask for."""
    from app.accounts import key_bindings
    from app.storage.opening import open_database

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
    from app.accounts import key_bindings
    from app.storage.audit import COMMAND_LINE
    from app.storage.opening import open_database

    binding = key_bindings.read_binding(variable, host)
    with open_database(Settings(), create=False) as database, database.write() as db:
        key_bindings.bind(db, binding, actor=COMMAND_LINE)
    stdout.print(f"The key in {binding.variable} may be sent to {binding.host}.")


def unbind(variable: Variable, host: Host) -> None:
    """Stop sending a key to a host, at once."""
    from app.accounts import key_bindings
    from app.storage.audit import COMMAND_LINE
    from app.storage.opening import open_database

    binding = key_bindings.read_binding(variable, host)
    with open_database(Settings(), create=False) as database, database.write() as db:
        if not key_bindings.unbind(db, binding, actor=COMMAND_LINE):
            raise UserError(
                f"{binding.variable} is not bound to {binding.host}. See `sim2human keys list`."
            )
    stdout.print(f"The key in {binding.variable} is no longer sent to {binding.host}.")


def bind_keys_of(database: "Database", plan: "ResolvedProtocol | Protocol") -> None:
    """Whoever gives a protocol's file at the command line vouches for its hosts."""
    from app.accounts import key_bindings
    from app.storage.audit import COMMAND_LINE

    with database.write() as db:
        added = key_bindings.bind_all(db, plan, actor=COMMAND_LINE)
    for one in added:
        stderr.print(f"Note: the key in {one.variable} may now be sent to {one.host}.")

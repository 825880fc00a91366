import sys

import typer

from app.cli.contrast import contrast
from app.cli.output import stderr
from study.errors import UserError

cli = typer.Typer(
    help="Train agents against simulated users, then test them with people.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@cli.callback()
def _root() -> None:
    pass


cli.command()(contrast)


def run() -> None:
    try:
        cli(prog_name="sim2human")
    except UserError as error:
        stderr.print(f"Error: {error}")
        sys.exit(1)

"""Writes docs/reference/commands.md from the commands' own help. `make docs` runs it."""

import inspect
from pathlib import Path

from app.cli.main import cli

PAGE = Path(__file__).parents[2] / "docs/reference/commands.md"
OPENING = """\
# Commands

<!-- `make docs` writes this page from the commands' help. Edit that, and not this. -->

Every command takes `--help`. With `--json`, standard output holds only JSON. A mistake gets one \
message on standard error, and an exit status other than 0. [Settings](server.md) come from the \
environment."""


def commands(group=cli, path="sim2human"):
    """Yield each command that users see, with the words that run it."""
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        if hasattr(command, "commands"):
            yield from commands(command, f"{path} {name}")
        elif not command.hidden:
            yield f"{path} {name}", command


def page():
    return "\n\n".join([OPENING, *(_section(*one) for one in commands())]) + "\n"


def _section(path, command):
    context = command.make_context(path, [], resilient_parsing=True)
    usage = " ".join([path, *command.collect_usage_pieces(context)[1:]])
    records = filter(None, (one.get_help_record(context) for one in command.params))
    parts = [
        f"## {path.removeprefix('sim2human ')}",
        f"`{usage}`",
        inspect.cleandoc(command.help),
        "\n".join(f"- `{name}` {' '.join(text.split())}".rstrip() for name, text in records),
    ]
    return "\n\n".join(filter(None, parts))


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

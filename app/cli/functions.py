"""Python arms at the command line: the option that names one, and the server that runs them."""

import re
import socket
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from app.cli.output import stderr
from app.jobs.processes import end_with_parent
from app.settings import Settings
from study.common.errors import UserError, suggest
from study.protocol.load import ProtocolFile, checked_protocol, open_protocol
from study.protocol.schema import Protocol

Functions = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ARM=FILE:NAME",
        help="Make an arm your Python function, such as candidate=agent.py:reply.",
    ),
]
_REPLACED = ("run", "other_runs", "step", "endpoint")


def open_with(reference: str, functions: list[str] | None) -> ProtocolFile:
    file = open_protocol(reference)
    if not functions:
        return file
    data = file.protocol.model_dump(mode="json", exclude_unset=True)
    arms = {arm["name"]: arm for arm in data["arms"]}
    for option in functions:
        if not (found := re.fullmatch(r"([^=]+)=(.+):(\w+)", option)):
            raise UserError(
                f"--function {option}: write ARM=FILE:NAME, such as candidate=agent.py:reply."
            )
        arm, path, name = found.groups()
        if arm not in arms:
            raise UserError(f"--function: the protocol has no arm {arm!r}. {suggest(arm, arms)}")
        function = {"file": str(Path(path).expanduser().absolute()), "name": name}
        arms[arm] = {key: one for key, one in arms[arm].items() if key not in _REPLACED}
        arms[arm]["function"] = function
    data["arms"] = list(arms.values())
    return replace(file, protocol=checked_protocol(data, source=file.source))


def warn_of_changed_code(present: Protocol, proposed: Protocol) -> None:
    """An amendment keeps an arm's code, unless it gives the new hash."""
    unpinned = {arm.name for arm in proposed.arms if arm.function and not arm.function.sha256}
    for arm in present.arms:
        if arm.function and arm.name in unpinned:
            try:
                arm.function.check()
            except UserError as error:
                stderr.print(f"Note: {error}")


def function_server(descriptor: Annotated[int, typer.Option("--socket")]) -> None:
    end_with_parent()
    from app.jobs.functions.server import serve_functions

    serve_functions(Settings().functions, socket.socket(fileno=descriptor))

"""Prints or runs `vllm serve`. Printing needs neither torch nor vLLM."""

import os
import shutil
import sysconfig
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from app.cli.output import stderr, stdout
from app.settings import Settings
from app.storage.opening import open_database
from app.studies import lifecycle
from study.common.documents import parse_toml, read_text
from study.common.errors import UserError
from study.protocol.load import open_protocol
from study.protocol.resolution import resolve
from study.protocol.vllm_servers import Serving, serve_arms
from study.runs.vllm import Server
from training.recipes.load import load_recipe
from training.sampling.vllm_commands import serve_recipe


def vllm(
    what: Annotated[str, typer.Argument(metavar="STUDY|PROTOCOL|RECIPE", help="A file or a name.")],
    extra: Annotated[
        list[str] | None, typer.Argument(metavar="[-- OPTIONS]", help="More options for vLLM.")
    ] = None,
    port: Annotated[int | None, typer.Option(help="Only the server on this port.")] = None,
    start: Annotated[bool, typer.Option("--start", help="Run it, in this terminal.")] = False,
) -> None:
    """Print or start the vLLM servers for a study's arms, or for a recipe."""
    if (options := extra or []) and not options[0].startswith("-"):
        raise UserError(f"{options[0]!r} is not an option for vLLM. Give one study or file.")
    serving = _serving(what)
    servers = [one for one in serving.servers if port in (None, one.port)]
    ports = ", ".join(str(one.port) for one in serving.servers)
    if not servers:
        raise UserError(f"{what} needs no server on port {port}. Use one of: {ports}.")
    if start and len(servers) > 1:
        raise UserError(f"{what} needs several servers. Start each with --port: {ports}.")
    lines = [f"# For {one.purpose}\n{one.line(options)}" for one in servers]
    stdout.out("\n\n".join(lines))
    for note in serving.notes:
        stderr.print(f"Note: {note}")
    if start:
        _start(servers[0], options)


def _serving(what: str) -> Serving:

    if os.path.isfile(what):  # noqa: PTH113
        if {"extends", "condition"} & parse_toml(read_text(Path(what)), source=what).keys():
            return serve_recipe(load_recipe(what))
    elif what.lower().endswith(".toml"):
        raise UserError(f"There is no file {what}. Check the path.")
    elif "/" in what:
        return serve_recipe(load_recipe(what))
    else:
        settings = Settings()
        with open_database(settings) as database, database.read() as db:
            if found := lifecycle.lookup(db, what):
                lifecycle.require_finished(found)
            plan = found.current.plan if found else None
        if plan:
            store = settings.model_store
            needed = {one.identity for arm in plan.arms for one in arm.checkpoints if one.weights}
            if needed - set(store.names()):
                raise UserError(f"Its weights are not in {store.folder}. Check SIM2HUMAN_HOME.")
            return serve_arms(plan, store.get)
    resolved = resolve(open_protocol(what))
    located = {weights.name: weights for weights in resolved.found.weights}
    return serve_arms(resolved.plan, located.__getitem__)


def _start(server: Server, options: Sequence[str]) -> None:
    environment, own_programs = server.environment(), sysconfig.get_path("scripts")
    if not (program := shutil.which("vllm") or shutil.which("vllm", path=own_programs)):
        raise UserError(
            "There is no `vllm` on PATH. Install vLLM in an environment of its own, and add its "
            "`bin` folder to the end of PATH. docs/guides/vllm.md has the commands."
        )
    try:
        # In place of this process, so that Ctrl-C and a service manager reach vLLM itself.
        os.execve(program, [program, *server.arguments(), *options], environment)
    except OSError as error:
        raise UserError(f"Can't run {program}: {error.strerror}. Install vLLM again.") from None

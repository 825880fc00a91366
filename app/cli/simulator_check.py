import asyncio
import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.fitting import base_weights
from app.cli.options import Dialect, KeyVariable, ModelName, Preset, endpoint_of
from app.cli.output import folding_table, print_hardware, progress_bars, stderr, stdout
from app.jobs.processes import require_train_extra
from app.settings import Settings
from study.common.errors import UserError, suggest
from study.common.files import write_text
from study.common.formatting import counted, number, with_interval
from study.dialogue.client import Connections
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import ChatModel
from study.runs.checks import Subjects, hosted_subject, local_subject, subjects_in
from study.simulators.check import EPISODES, FEWEST, Check, CheckChats
from study.simulators.check_record import RULE, SimulatorCheck
from study.simulators.scores import Estimate
from study.simulators.trial import Casting, require_simulators
from study.simulators.weights import Weights
from training.toy.controls import task_for

if TYPE_CHECKING:
    from training.sampling.local import LocalModels


def check(
    simulator: Annotated[
        str | None,
        typer.Argument(help="A run, a panel's TOML file, an adapter's folder, or a model."),
    ] = None,
    task: Annotated[
        str | None, typer.Option(metavar="NAME", help="Needed unless it is a run or was fitted.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="One of a run's or a panel's simulators. Repeatable."),
    ] = None,
    episodes: Annotated[
        int, typer.Option(min=FEWEST, max=10_000, help="With each control agent.")
    ] = EPISODES,
    seed: Annotated[int, typer.Option(help="Seeds the chats.")] = 0,
    temperature: Annotated[
        float | None, typer.Option(min=0, max=2, help="In place of the run's, or 0.7.")
    ] = None,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, max=32_768, help="In place of the run's, or 256.")
    ] = None,
    revision: Annotated[str | None, typer.Option(help="A model's commit.")] = None,
    chats: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the chats to this new file.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    simulator_url: Annotated[
        str | None, typer.Option(metavar="URL", help="The server of a hosted simulator.")
    ] = None,
    simulator_model: ModelName = None,
    simulator_key_env: KeyVariable = None,
    simulator_provider: Preset = None,
    simulator_dialect: Dialect = None,
) -> None:
    """Test whether a simulator rewards a competent agent above bad ones. Exit with 1 if not."""
    hosted = endpoint_of(
        "simulator",
        simulator_url,
        simulator_model,
        simulator_key_env,
        simulator_provider,
        simulator_dialect,
    )
    if chats and (chats.exists() or not chats.parent.is_dir()):
        raise UserError(f"--chats: can't make {chats}. Give a new file in a folder that exists.")
    subjects = _subjects(simulator, hosted, revision)
    named, decoding = subjects.task(task), {"temperature": temperature, "max_tokens": max_tokens}
    changes = {key: value for key, value in decoding.items() if value is not None}
    for name in only or ():
        if name not in (names := [member.name for member, _ in subjects.members]):
            raise UserError(f"--only: there is no simulator {name!r}. {suggest(name, names)}")
    checks = [
        Check(
            task_for(member, named),
            member,
            own.model_copy(update=changes),
            episodes,
            seed,
            subjects.players.get(member.name),
        )
        for member, own in subjects.located(only)
    ]
    for member in (one.member for one in checks if temperature is not None):
        if member.endpoint and not member.endpoint.sends("temperature"):
            raise UserError(
                f"--temperature: {member.name!r} is sent none, by its provider's preset or its "
                "`omit`. Leave out the option, or give an endpoint that sends it."
            )
    cast = [Casting(one.member, one.decoding) for one in checks]
    asyncio.run(require_simulators(named, checks[0].scenarios, cast))
    played = asyncio.run(_play(checks))
    results = [one.judge(own) for one, own in zip(checks, played, strict=True)]
    if as_json:
        found = [one.model_dump(mode="json") for one in results]
        stdout.out(
            json.dumps({"format": 1, "simulated": True, "task": named.name, "checks": found})
        )
    else:
        print_checks(results)
    for own in played:
        if details := [getattr(one.events[-1], "detail", "") for one in own.unscored]:
            failed = counted(len(details), "episode")
            stderr.print(f"{failed} with {own.simulator} had no score. {details[0]}")
    if chats:
        write_text(chats, "".join(f"{own.model_dump_json()}\n" for own in played))
    if any(one.verdict != "passed" for one in results):
        raise typer.Exit(1)


def _subjects(simulator: str | None, hosted: Endpoint | None, revision: str | None) -> Subjects:
    if hosted and not simulator:
        return hosted_subject(hosted)
    if hosted or not simulator or not simulator.strip():
        raise UserError(
            "Give either a simulator, such as demo/base, or --simulator-url with --simulator-model."
        )
    if (found := subjects_in(simulator)) and revision:
        raise UserError(f"--revision is for a model, and {simulator} names its own. Leave it out.")
    return found or local_subject(simulator, base_weights(simulator, revision))


async def _play(checks: Sequence[Check]) -> list[CheckChats]:
    home = Settings().make_home()

    say_where = cache(print_hardware)

    @cache
    def local() -> "LocalModels":
        require_train_extra("Checking a local simulator")
        from training.sampling.local import LocalModels

        say_where("Running local simulators")
        return LocalModels(home)

    async with Connections() as connections:

        def connect(source: Weights | Endpoint) -> ChatModel:
            if isinstance(source, Weights):
                return local().model(source)
            return connections.model(source)

        played = []
        with progress_bars() as progress:
            for one in checks:
                played.append(await one.play(connect, progress, home))
                # Only one model is kept in memory.
                local.cache_clear()
        return played


def print_checks(checks: Sequence[SimulatorCheck]) -> None:
    def cell(of: Estimate | None) -> str:
        return with_interval(of.mean, of.ci_low, of.ci_high) if of else ""

    for one in checks:
        stdout.print(f"{one.simulator}: {one.verdict}. {one.finding}")
        measure = next(iter(one.controls[0].outcomes))
        table = folding_table("Agent", "n", measure, "Competent's lead in reward", "", box=None)
        for row in one.controls:
            mark = {True: "clear", False: "not clear", None: ""}[row.is_beaten]
            scored = f"{row.reward.n} of {one.episodes}" if row.missing else str(row.reward.n)
            table.add_row(row.agent, scored, cell(row.outcomes[measure]), cell(row.lead), mark)
        stdout.print(table)
        if one.following:
            stdout.print(one.finding_on_words)
            for amount in one.following.amounts:
                stdout.print(f"  Stated {number(amount.stated)}, decided {cell(amount.decided)}")
        stdout.print(f"Means with 95% intervals over {one.unit}. It used {one.tokens:,} tokens.\n")
    stdout.print(f"Simulated users. {RULE}")

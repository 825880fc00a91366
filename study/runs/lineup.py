"""Decides who meets whom when several runs are scored together."""

from collections.abc import Sequence
from pathlib import Path

from study.common.documents import parse_toml, read_text, repeated, validate
from study.common.errors import UserError
from study.dialogue.task import Task
from study.runs.manifest import Run
from study.runs.panel import Policy, reported_policies
from study.simulators.members import Panel
from study.tasks import TASKS


def line_up(runs: Sequence[Run], panel_file: Path | None) -> tuple[Task, list[Policy], Panel]:
    first = runs[0]
    for run in runs:
        if run.manifest.task != first.manifest.task:
            raise UserError(
                f"{run.folder} and {first.folder} are for different tasks. Score them apart."
            )
        if panel_file is None and not run.manifest.panel.matches(first.manifest.panel):
            raise UserError(
                f"{run.folder} and {first.folder} have different panels, so their scores can't "
                "be compared. Give one panel for both with --panel."
            )
    if panel_file is None:
        panel = first.manifest.panel.located(first.folder)
    else:
        data = parse_toml(read_text(panel_file), source=str(panel_file))
        panel = validate(Panel, data, source=str(panel_file)).located(panel_file.parent)
        for member in panel.simulators:
            member.check_task(first.manifest.task)
        _check_distinct(panel, panel_file)
        _check_held_out(panel, runs, panel_file)

    task = TASKS[first.manifest.task]
    task.require_ready()
    ambiguous = repeated([run.name for run in runs])
    policies = [
        policy
        for run in runs
        for policy in reported_policies(run, str(run.folder) if ambiguous else run.name)
    ]
    return task, policies, panel


def _check_distinct(panel: Panel, source: Path) -> None:
    for index, member in enumerate(panel.simulators):
        if twin := member.twin_among(panel.simulators[:index]):
            raise UserError(
                f"{source}: {member.name!r} is the same model as {twin.name!r}. Remove one."
            )


def _check_held_out(panel: Panel, runs: Sequence[Run], source: Path) -> None:
    for run in runs:
        uses = run.manifest.seen
        for member in panel.simulators:
            if member.use == "held-out" and (use := uses.get(member.lineage_key)):
                raise UserError(
                    f"{source}: {member.name!r} is not held out, since {run.folder} used it for "
                    f'{use}. Set its use to "{use}".'
                )

"""Which simulators a check is of: a run's, a panel's, or a single one."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from study.common.documents import parse_toml, read_json, read_text, validate
from study.common.errors import UserError, suggest
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import Decoding
from study.dialogue.task import Task
from study.runs.conditions import condition_of
from study.runs.manifest import SHIPPED_PREFIX, Manifest, open_run
from study.simulators.check import Players, has_controls
from study.simulators.fit_record import FIT_FILE
from study.simulators.members import Member, Panel
from study.simulators.weights import ADAPTER_FILES, Weights, fitted_weights, last_part
from study.tasks import TASKS


@dataclass(frozen=True)
class Subjects:
    # Each with the decoding that it plays with, unless it has its own.
    members: list[tuple[Member, Decoding]]
    # What their adapters' paths start from.
    folder: Path = Path()
    own_task: str | None = None
    # What a simulator that is fitted with the `policy` control is told of its agent.
    condition: str | None = None
    # By name, how the run prompts each simulator that it trains against.
    players: Mapping[str, Players] = field(default_factory=dict)

    def located(self, only: Collection[str] | None = None) -> list[tuple[Member, Decoding]]:
        chosen = [pair for pair in self.members if not only or pair[0].name in only]
        for member, _ in chosen:
            if member.endpoint:
                member.endpoint.api_key()
        found = [(one.located(self.folder), one.decoding or shared) for one, shared in chosen]
        return [(one.facing(self.condition) if self.condition else one, own) for one, own in found]

    def task(self, asked: str | None) -> Task:
        if (name := asked or self.own_task) is None:
            raise UserError("Name the task with --task, such as --task persuasion.")
        if name not in TASKS:
            raise UserError(f"--task: there is no task {name!r}. {suggest(name, TASKS)}")
        if self.own_task not in (None, name):
            raise UserError(f"--task: this simulator is for {self.own_task}. Leave the option out.")
        if not has_controls(task := TASKS[name]):
            raise UserError(
                f"The task {name!r} has no control agents, so its simulators can't be checked, and "
                "training goes on without a check. A task of your own can define `control_agents`."
            )
        task.require_ready()
        return task


def subjects_of(manifest: Manifest, folder: Path) -> Subjects:
    """List a run's training simulators, as they began, and then the others on its panel."""
    source, condition = str(folder / "manifest.json"), condition_of(manifest)
    stored = manifest.recipe.get("rollouts", {}).get("simulator_decoding", {})
    in_training = validate(Decoding, stored, source=source)
    members = {one.name: (one, in_training) for one in manifest.trained_against}
    method = validate(condition, manifest.recipe.get(condition.table or "", {}), source=source)
    players = dict.fromkeys(members, method.players)
    for one in manifest.panel.simulators:
        members.setdefault(one.name, (one, manifest.panel.simulator_decoding))
    return Subjects([*members.values()], folder, manifest.task, manifest.condition, players)


def subjects_in(reference: str) -> Subjects | None:
    """Open a run, a panel's file or an adapter's folder. Anything else may be a model."""
    path = Path(reference)

    def has(name: str) -> bool:
        # Unlike pathlib's, this doesn't raise for a name that is too long.
        return os.path.isfile(path / name)  # noqa: PTH113

    if has("manifest.json") or reference.startswith(SHIPPED_PREFIX):
        run = open_run(reference)
        return subjects_of(run.manifest, run.folder)
    if path.suffix.lower() == ".toml":
        panel = validate(Panel, parse_toml(read_text(path), source=reference), source=reference)
        return Subjects([(one, panel.simulator_decoding) for one in panel.simulators], path.parent)
    if has(FIT_FILE):
        return local_subject(str(path.resolve()), fitted_weights(path, {}))
    if has(ADAPTER_FILES[0]):
        config = read_json(path / ADAPTER_FILES[0])
        named = {"base": config.get("base_model_name_or_path"), "revision": config.get("revision")}
        weights = validate(Weights, named | {"adapter": reference}, source=reference)
        return local_subject(str(path.resolve()), weights)
    return None


def local_subject(name: str, weights: Weights) -> Subjects:
    member = _member(name).model_copy(update={"weights": weights})
    return Subjects([(member, Decoding())], own_task=weights.fit.task if weights.fit else None)


def hosted_subject(endpoint: Endpoint) -> Subjects:
    member = _member(endpoint.model).model_copy(update={"endpoint": endpoint})
    return Subjects([(member, Decoding())])


def _member(name: str) -> Member:
    return Member.model_construct(name=last_part(name), family="unknown", use="training")

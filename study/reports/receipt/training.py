"""How each run was trained, and where runs were not treated alike."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from study.common.files import digest
from study.common.formatting import MISSING
from study.dialogue.sent import as_sent
from study.protocol.declared import Declared
from study.protocol.resolved import ServedArm
from study.reports.receipt.runs import ReportedRun
from study.reports.receipt.values import (
    CHANGED_TASK,
    NO_REVISION,
    NOT_RECORDED,
    UNFINISHED,
    Json,
    as_json,
    grouped,
    public,
)
from study.reports.snapshot import Conduct
from study.runs.conditions import condition_of, describe_training, reads
from study.runs.conditions.condition import NOT_IN_THE_RECIPE
from study.runs.record import Unknown
from study.simulators.members import Member, dialect_mark

# Compute is unequal when the most that a run had is more than this many times the least.
COMPUTE_RATIO = 1.25

# The panel is described by its weights, and of vLLM's server only its use is told.
_NOT_HYPERPARAMETERS = ("format", "condition", "seed", "panel", "vllm", "alone", "budget", "check")
# These change no gradient, and no choice of checkpoint.
_FREE = ("diagnostics", "update.micro_batch_tokens", "update.recompute", "selection.watch_held_out")
# A path or an address says nothing of who answered, so these are compared by their models.
_LISTS_OF_SIMULATORS = ("simulator", "ensemble")
_SHARED_TABLES = ("model", "warm_start", "rollouts", "update", "selection")
_LONGEST_SETTING = 40
_REWARD_RULES = {
    "adversarial": "1 − the policy's reward",
    "cooperative": "the policy's reward",
    "curriculum": "highest where the policy succeeds in half of a scenario's episodes",
}


class Training:
    def __init__(self, runs: Sequence[ReportedRun], conduct: Conduct | None) -> None:
        self.runs = [RunTraining(run) for run in runs]
        self.seeds = grouped((run.condition, run.setting("seed")) for run in runs if run.is_trained)
        self.unequal_settings = unequal_settings(runs)
        self.unequal_compute = unequal_compute(runs)
        plan = conduct.registration.plan if conduct else None
        self.arms = plan and [Arm(one, plan.declared(one.name), runs) for one in plan.arms]

    @property
    def trained(self) -> list["RunTraining"]:
        return [run for run in self.runs if run.exchanges]

    def runs_by_rule(self, attribute: str) -> dict[str, list[str]]:
        rules = ((getattr(run, attribute), run.run) for run in self.trained)
        return grouped((str(rule), run) for rule, run in rules if rule)

    def runs_by_value(self, setting: str) -> dict[str, list[str]]:
        return grouped(
            (_brief(value), run) for run, value in self.unequal_settings[setting].items()
        )

    def shared_settings(self) -> Iterator[str]:
        for name in ("rollouts", "update", "selection"):
            tables: list[Any] = [run.hyperparameters.get(name) for run in self.trained]
            if tables and all(isinstance(table, dict) for table in tables):
                for key, value in tables[0].items():
                    is_shared = all(table.get(key) == value for table in tables)
                    if is_shared and not isinstance(value, dict | None):
                        yield f"{name}.{key} {_brief(value)}"


class RunTraining:
    def __init__(self, run: ReportedRun) -> None:
        manifest, description = run.manifest, describe_training(run.manifest)
        self.run = run.name
        self.condition = run.condition
        self.task = manifest.task
        self.task_sha256 = manifest.task_sha256
        self.policy = Policy(run)
        self.seed = run.setting("seed") if run.is_trained else None
        self.steps = manifest.checkpoints[-1].step if run.is_finished else UNFINISHED
        self.reward = manifest.reward if run.is_trained else None
        self.simulator_reward = _simulator_reward(run)
        self.rotation = description.rotation
        self.pool_rule = description.pool_rule
        self.sampler = _sampler(run) if run.is_trained else None
        self.exchanges = _exchanges(run) if run.is_trained else None
        self.training_scenarios = len(manifest.training_scenarios)
        self.corpus_sha256 = manifest.corpus_sha256
        self.hyperparameters = _hyperparameters(run)
        self.compute = Compute(run)
        self.software = manifest.software


class Policy:
    def __init__(self, run: ReportedRun) -> None:
        start = run.manifest.checkpoints[0].weights
        self.model = public(start.base)
        self.revision = start.revision or NO_REVISION
        self.family = run.setting("model", "family")
        self.warm_start_sha256 = start.sha256


@dataclass(frozen=True)
class SimulatorReward:
    kind: str
    rule: str

    def __str__(self) -> str:
        return self.rule


@dataclass(frozen=True)
class Exchanges:
    """The number of a simulator's messages, or the most if it chooses when to leave."""

    in_training: int | Unknown
    in_the_task: int | Unknown
    shortened: bool | Unknown


class Compute:
    def __init__(self, run: ReportedRun) -> None:
        spent = run.manifest.compute
        # A count that a manifest leaves out is read as zero, and no training is free.
        nothing = NOT_RECORDED if run.is_trained else 0
        warmed = run.setting("warm_start", "corpus") != "none"
        self.hardware = spent.hardware
        self.processes = spent.processes if "processes" in spent.model_fields_set else NOT_RECORDED
        self.seconds = spent.seconds or nothing
        self.rollout_tokens = spent.rollout_tokens or nothing
        self.trained_tokens = spent.trained_tokens or nothing
        self.warm_start_seconds = (spent.warm_start_seconds or NOT_RECORDED) if warmed else None


@dataclass(frozen=True)
class ServedCheckpoint:
    run: str
    step: int


class DeclaredTraining:
    def __init__(self, declared: Declared) -> None:
        self.verified = False
        self.condition = declared.condition
        self.simulators = declared.simulators


class Arm:
    def __init__(
        self, arm: ServedArm, declared: Declared | None, runs: Sequence[ReportedRun]
    ) -> None:
        served = [(run.name, step) for run in runs for name, step in run.arms if name == arm.name]
        weights, reported = arm.checkpoints[0].weights, arm.checkpoints[0].reported_model
        hosted = arm.endpoint and (reported or arm.endpoint.model)
        why = "the study has no record of its run" if weights else "it is a hosted model"
        why = "it is a Python function" if arm.function else why
        self.arm = arm.name
        self.model = public(weights.base if weights else hosted)
        self.decoding = public(as_sent(arm.decoding, arm.endpoint))
        self.checkpoints = [ServedCheckpoint(*one) for one in served] or Unknown(why)
        if arm.function:
            self.code_sha256 = arm.function.sha256
        if declared:
            self.declared = DeclaredTraining(declared)


def unequal_settings(runs: Sequence[ReportedRun]) -> dict[str, Json]:
    """Return the settings that differ, by key and then by run."""
    settings = {run.name: _settings(run) for run in runs}
    trained = {run.name for run in runs if run.is_trained}
    found = {}
    for key in dict.fromkeys(key for own in settings.values() for key in own):
        table = key.partition(".")[0]
        # Any other table is some condition's own, and binds only the runs that use it.
        bound = {
            run: own.get(key, NOT_IN_THE_RECIPE)
            for run, own in settings.items()
            if (table in _SHARED_TABLES and run in trained)
            or any(one.partition(".")[0] == table for one in own)
        }
        values = list(bound.values())
        if any(value != values[0] for value in values):
            found[key] = bound
    return found


def unequal_compute(runs: Sequence[ReportedRun]) -> dict[str, dict[str, float]]:
    """Return the amounts that differ, by measure and then by run."""
    spent = {run.name: run.manifest.compute for run in runs if run.is_trained and run.is_finished}
    measures = ["rollout_tokens", "trained_tokens"]
    if len({(one.hardware, one.processes) for one in spent.values()}) == 1:
        measures.append("seconds")
    found = {}
    for measure in measures:
        by_run = {run: value for run, one in spent.items() if (value := getattr(one, measure))}
        if by_run and max(by_run.values()) > COMPUTE_RATIO * min(by_run.values()):
            found[measure] = by_run
    return found


def _simulator_reward(run: ReportedRun) -> SimulatorReward | Unknown | None:
    if kind := run.manifest.simulator_reward:
        return SimulatorReward(kind, _REWARD_RULES[kind])
    # Where it is not known whether the simulator learnt, neither is its reward.
    if isinstance(schedule := describe_training(run.manifest).update_schedule, Unknown):
        return schedule
    return NOT_RECORDED if condition_of(run.manifest).user == "co-trained" else None


def _sampler(run: ReportedRun) -> str | Unknown:
    server = run.setting("vllm")
    return server if isinstance(server, Unknown) else "local" if server is None else "vllm"


def _exchanges(run: ReportedRun) -> Exchanges:
    own = run.setting("rollouts", "exchanges")
    if (task := run.task) is None:
        return Exchanges(own or CHANGED_TASK, CHANGED_TASK, CHANGED_TASK)
    whole = task.limits.max_user_messages if task.stop_markers else task.limits.min_user_messages
    if isinstance(own, Unknown):
        return Exchanges(own, whole, own)
    used = min(own or whole, task.limits.max_user_messages)
    return Exchanges(used, whole, used < whole)


def _hyperparameters(run: ReportedRun) -> Json:
    """Leave out the tables of the recipe that the run's condition never reads."""
    if not run.is_trained:
        return {key: public(run.setting(key)) for key in ("model", "warm_start")}
    return {
        key: value
        for key, value in public(run.manifest.recipe).items()
        if key not in _NOT_HYPERPARAMETERS and reads(run.manifest, key)
    }


def _settings(run: ReportedRun) -> Json:
    """Return all that should be equal between runs, by dotted key."""
    manifest, condition = run.manifest, condition_of(run.manifest)
    found = dict(_flattened(as_json(_hyperparameters(run)))) | {
        "task": manifest.task,
        "task_sha256": manifest.task_sha256,
        "warm_start_sha256": manifest.checkpoints[0].weights.sha256,
    }
    if not run.is_trained:
        return found
    choosers = [_model(one) for one in manifest.panel.simulators if one.use == "selection"]
    found |= {
        "reward": manifest.reward,
        "corpus_sha256": digest(manifest.corpus_sha256),
        "training_scenarios": digest(manifest.training_scenarios),
        "selection_simulators": digest(sorted(choosers)),
    }
    if not isinstance(sampler := _sampler(run), Unknown):
        found["sampler"] = sampler
    if manifest.simulator_reward:
        # Leaving it unset is the same as naming the task's default.
        found["co_training.reward"] = manifest.simulator_reward
    met = [_model(one) for one in manifest.trained_against]
    if condition.user == "frozen":
        found["frozen_simulator"] = digest(met[:1])
    if run.setting("co_training", "start") == "simulator" and manifest.simulator_reward:
        found["co_training.start"] = digest(met[:1])
    if condition.uses_ensemble:
        found["ensemble"] = digest(met[1:])
    return found


def _model(member: Member) -> str:
    if member.endpoint:
        return member.endpoint.model + dialect_mark(member.endpoint)
    return member.identity


def _flattened(table: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in table.items():
        if (key := f"{prefix}{name}") in (*_FREE, *_LISTS_OF_SIMULATORS):
            continue
        if isinstance(value, dict):
            yield from _flattened(value, f"{key}.")
        else:
            yield key, value


def _brief(value: Any) -> str:
    """Write a setting's value for the page."""
    if value is None:
        return MISSING
    text = str(value) if isinstance(value, str | Unknown) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SETTING else f"{text[:_LONGEST_SETTING]}…"

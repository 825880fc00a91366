"""Where runs were not treated alike: in their settings, or in their compute."""

from collections.abc import Iterator, Sequence
from typing import Any

from study.common.files import digest
from study.reports.receipt.subjects import NOT_IN_THE_RECIPE, Subject
from study.reports.receipt.values import Json, is_unknown, public
from study.runs.conditions import condition_of, reads
from study.simulators.members import Member, dialect_mark

# Compute is unequal when the most that a run had is more than this many times the least.
COMPUTE_RATIO = 1.25

# The panel is described by its weights, and of vLLM's server only its use is told.
_NOT_HYPERPARAMETERS = ("format", "condition", "seed", "panel", "vllm", "alone")
# These change no gradient, and no choice of checkpoint.
_FREE = ("diagnostics", "update.micro_batch_tokens", "update.recompute", "selection.watch_held_out")
# A path or an address says nothing of who answered, so these are compared by their models.
_LISTS_OF_SIMULATORS = ("simulator", "ensemble")
_SHARED_TABLES = ("model", "warm_start", "rollouts", "update", "selection")


def hyperparameters(subject: Subject) -> Json:
    """A resolved recipe also has tables that its condition never reads."""
    if not subject.is_trained:
        return {key: public(subject.setting(key)) for key in ("model", "warm_start")}
    return {
        key: value
        for key, value in public(subject.manifest.recipe).items()
        if key not in _NOT_HYPERPARAMETERS and reads(subject.manifest, key)
    }


def sampler(subject: Subject) -> Any:
    server = subject.setting("vllm")
    return server if is_unknown(server) else "local" if server is None else "vllm"


def unequal_settings(subjects: Sequence[Subject]) -> dict[str, Json]:
    """By key, and then by run."""
    settings = {one.name: _settings(one) for one in subjects}
    untrained = {one.name for one in subjects if not one.is_trained}
    found = {}
    for key in dict.fromkeys(key for own in settings.values() for key in own):
        table = key.partition(".")[0]
        # Any other table is some condition's own, and binds only the runs that use it.
        bound = {
            run: own.get(key, NOT_IN_THE_RECIPE)
            for run, own in settings.items()
            if (table in _SHARED_TABLES and run not in untrained)
            or any(one.partition(".")[0] == table for one in own)
        }
        values = list(bound.values())
        if any(value != values[0] for value in values):
            found[key] = bound
    return found


def _settings(subject: Subject) -> Json:
    manifest, condition = subject.manifest, condition_of(subject.manifest)
    choosers = [one for one in manifest.panel.simulators if one.use == "selection"]
    found = dict(_flattened(hyperparameters(subject))) | {
        "task": manifest.task,
        "task_sha256": manifest.task_sha256,
        "warm_start_sha256": manifest.checkpoints[0].weights.sha256,
    }
    if not subject.is_trained:
        return found
    found |= {
        "reward": manifest.reward,
        "corpus_sha256": digest(manifest.corpus_sha256),
        "training_scenarios": digest(manifest.training_scenarios),
        "selection_simulators": digest(sorted(map(_model, choosers))),
    }
    if not is_unknown(engine := sampler(subject)):
        found["sampler"] = engine
    if manifest.simulator_reward:
        # Leaving it unset is the same as naming the task's default.
        found["co_training.reward"] = manifest.simulator_reward
    met = [*map(_model, manifest.trained_against)]
    if condition.user == "frozen":
        found["frozen_simulator"] = digest(met[:1])
    if subject.setting("co_training", "start") == "simulator" and manifest.simulator_reward:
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


def unequal_compute(subjects: Sequence[Subject]) -> dict[str, dict[str, float]]:
    """By measure, and then by run."""
    spent = {
        one.name: one.manifest.compute for one in subjects if one.is_trained and one.is_finished
    }
    measures = ["rollout_tokens", "trained_tokens"]
    if len({(one.hardware, one.processes) for one in spent.values()}) == 1:
        measures.append("seconds")
    found = {}
    for measure in measures:
        by_run = {run: value for run, one in spent.items() if (value := getattr(one, measure))}
        if by_run and max(by_run.values()) > COMPUTE_RATIO * min(by_run.values()):
            found[measure] = by_run
    return found

"""How each run was trained, and where the runs were not treated alike."""

from collections.abc import Iterator, Sequence
from typing import Any

from study.files import digest
from study.reports.receipt.simulators import CHANGED_TASK, unknown_condition
from study.reports.receipt.subjects import UNFINISHED, Subject
from study.reports.receipt.values import Json, is_unknown, public, unknown
from study.reports.snapshot import Conduct

# Compute is unequal when the most that a run had is more than this many times the least.
COMPUTE_RATIO = 1.25

_SIMULATOR_REWARDS = {
    "base": None,
    "single": None,
    "verbalized": None,
    "co-training": "1 − the policy's reward",
}
# The panel is compared by its weights, and the size of a micro-batch changes no gradient.
_NOT_SETTINGS = ("format", "condition", "seed", "panel", "update.micro_batch_tokens")
_SHARED_TABLES = ("model", "warm_start", "rollouts", "update", "selection")
_CONDITIONS_WITH_TABLES = ("verbalized", "persona", "ensemble", "population", "co-training")


def training(subjects: Sequence[Subject], conduct: Conduct | None) -> Json:
    trained = [one for one in subjects if one.is_trained]
    return {
        "runs": [_of_run(one) for one in subjects],
        "seeds": {
            condition: [one.setting("seed") for one in trained if one.condition == condition]
            for condition in dict.fromkeys(one.condition for one in trained)
        },
        "unequal_settings": unequal_settings(subjects),
        "unequal_compute": unequal_compute(subjects),
        "arms": conduct and _arms(subjects, conduct),
    }


def _of_run(subject: Subject) -> Json:
    manifest, start = subject.manifest, subject.manifest.checkpoints[0].weights
    condition, trained = subject.condition, subject.is_trained
    known = condition in _SIMULATOR_REWARDS
    return {
        "run": subject.name,
        "condition": condition,
        "task": manifest.task,
        "task_sha256": manifest.task_sha256,
        "policy": {
            "model": public(start.base),
            "revision": start.revision or unknown("no revision was pinned"),
            "family": subject.setting("model", "family"),
            "warm_start_sha256": start.sha256,
        },
        "seed": subject.setting("seed") if trained else None,
        "steps": manifest.checkpoints[-1].step if subject.is_finished else UNFINISHED,
        "reward": manifest.reward if trained else None,
        "simulator_reward": _SIMULATOR_REWARDS[condition]
        if known
        else unknown_condition(condition),
        "pool_rule": None if known else unknown_condition(condition),
        "exchanges": _exchanges(subject) if trained else None,
        "training_scenarios": len(manifest.training_scenarios),
        "corpus_sha256": manifest.corpus_sha256,
        "hyperparameters": _hyperparameters(subject),
        "compute": _compute(subject),
        "software": manifest.software,
    }


def _hyperparameters(subject: Subject) -> Json:
    """A resolved recipe also has tables that its condition never reads."""
    recipe, condition = public(subject.manifest.recipe), subject.condition
    if not subject.is_trained:
        return {key: public(subject.setting(key)) for key in ("model", "warm_start")}
    return {
        key: value
        for key, value in recipe.items()
        if key not in _NOT_SETTINGS
        and (_is_read_by(condition, key) or condition not in _SIMULATOR_REWARDS)
    }


def _is_read_by(condition: str, table: str) -> bool:
    name = table.replace("_", "-")
    return name == condition or name not in _CONDITIONS_WITH_TABLES


def _exchanges(subject: Subject) -> Json:
    """The number of a simulator's messages, or the most if it chooses when to leave."""
    own = subject.setting("rollouts", "exchanges")
    if (task := subject.task) is None:
        return {
            "in_training": own or CHANGED_TASK,
            "in_the_task": CHANGED_TASK,
            "shortened": CHANGED_TASK,
        }
    whole = task.limits.max_user_messages if task.stop_markers else task.limits.min_user_messages
    if is_unknown(own):
        return {"in_training": own, "in_the_task": whole, "shortened": own}
    used = min(own or whole, task.limits.max_user_messages)
    return {"in_training": used, "in_the_task": whole, "shortened": used < whole}


def _compute(subject: Subject) -> Json:
    # A count that a manifest leaves out is read as zero, and no training is free.
    compute, absent = subject.manifest.compute, unknown("it was not recorded")
    spent = compute.model_dump(include={"seconds", "rollout_tokens", "trained_tokens"})
    started = subject.setting("warm_start", "corpus") != "none"
    return {
        "hardware": compute.hardware,
        **{name: value or (absent if subject.is_trained else 0) for name, value in spent.items()},
        "warm_start_seconds": (compute.warm_start_seconds or absent) if started else None,
    }


def unequal_settings(subjects: Sequence[Subject]) -> dict[str, Json]:
    """By key, and then by run."""
    trained = [one for one in subjects if one.is_trained]
    settings = {one.name: _settings(one) for one in trained}
    found = {}
    for key in dict.fromkeys(key for own in settings.values() for key in own):
        table = key.partition(".")[0]
        # Any other table is some condition's own, and binds only the runs that use it.
        bound = {
            run: own.get(key, unknown("the run's recipe does not say"))
            for run, own in settings.items()
            if table in _SHARED_TABLES or any(one.partition(".")[0] == table for one in own)
        }
        values = list(bound.values())
        if any(value != values[0] for value in values):
            found[key] = bound
    return found


def _settings(subject: Subject) -> Json:
    manifest = subject.manifest
    choosers = sorted(one.identity for one in manifest.panel.simulators if one.use == "selection")
    recipe = {
        key: value
        for key, value in _flattened(_hyperparameters(subject))
        if key not in _NOT_SETTINGS and _is_read_by(subject.condition, key.partition(".")[0])
    }
    return recipe | {
        "task": manifest.task,
        "task_sha256": manifest.task_sha256,
        "reward": manifest.reward,
        "corpus_sha256": digest(manifest.corpus_sha256),
        "training_scenarios": digest(manifest.training_scenarios),
        "warm_start_sha256": manifest.checkpoints[0].weights.sha256,
        "selection_simulators": digest(choosers),
    }


def _flattened(table: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def unequal_compute(subjects: Sequence[Subject]) -> dict[str, dict[str, float]]:
    """By measure, and then by run."""
    spent = {
        one.name: one.manifest.compute for one in subjects if one.is_trained and one.is_finished
    }
    measures = ["rollout_tokens", "trained_tokens"]
    if len({one.hardware for one in spent.values()}) == 1:
        measures.append("seconds")
    found = {}
    for measure in measures:
        by_run = {run: value for run, one in spent.items() if (value := getattr(one, measure))}
        if by_run and max(by_run.values()) > COMPUTE_RATIO * min(by_run.values()):
            found[measure] = by_run
    return found


def _arms(subjects: Sequence[Subject], conduct: Conduct) -> list[Json]:
    arms = []
    for arm in conduct.registration.plan.arms:
        checkpoints = [
            {"run": subject.name, "step": step}
            for subject in subjects
            for name, step in subject.arms
            if name == arm.name
        ]
        weights, reported = arm.checkpoints[0].weights, arm.checkpoints[0].reported_model
        hosted = arm.endpoint and (reported or arm.endpoint.model)
        why = "the study has no record of its run" if weights else "it is a hosted model"
        arms.append(
            {
                "arm": arm.name,
                "model": public(weights.base if weights else hosted),
                "decoding": arm.decoding.model_dump(),
                "checkpoints": checkpoints or unknown(why),
            }
        )
    return arms

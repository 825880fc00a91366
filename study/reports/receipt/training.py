"""How each run was trained."""

from collections.abc import Sequence

from study.reports.receipt import roles
from study.reports.receipt.settings import (
    hyperparameters,
    sampler,
    unequal_compute,
    unequal_settings,
)
from study.reports.receipt.simulators import CHANGED_TASK
from study.reports.receipt.subjects import UNFINISHED, Subject
from study.reports.receipt.values import NOT_RECORDED, Json, is_unknown, public, unknown
from study.reports.snapshot import Conduct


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
        "simulator_reward": roles.simulator_reward(subject),
        "rotation": roles.rotation(subject),
        "pool_rule": roles.pool_rule(subject),
        "sampler": sampler(subject) if trained else None,
        "exchanges": _exchanges(subject) if trained else None,
        "training_scenarios": len(manifest.training_scenarios),
        "corpus_sha256": manifest.corpus_sha256,
        "hyperparameters": hyperparameters(subject),
        "compute": _compute(subject),
        "software": manifest.software,
    }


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
    compute, absent = subject.manifest.compute, NOT_RECORDED
    spent = compute.model_dump(include={"seconds", "rollout_tokens", "trained_tokens"})
    started = subject.setting("warm_start", "corpus") != "none"
    return {
        "hardware": compute.hardware,
        "processes": compute.processes if "processes" in compute.model_fields_set else absent,
        **{name: value or (absent if subject.is_trained else 0) for name, value in spent.items()},
        "warm_start_seconds": (compute.warm_start_seconds or absent) if started else None,
    }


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

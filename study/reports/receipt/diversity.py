"""How varied each policy stayed over its steps, and how its episodes failed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from study.dialogue.episode import StopReason
from study.dialogue.loop import leaves_no_outcome
from study.dialogue.task import Task
from study.reports.receipt.subjects import Subject
from study.reports.receipt.values import NOT_RECORDED, Json, public, unknown
from study.runs.manifest import Checkpoint
from study.tasks import TASKS

ALWAYS_REPORTED = ("reward", "entropy", "kl", "zero_variance_share", "all_fail_share")
NOT_IN_THE_METRICS = unknown("it is not in the run's metrics")


def diversity(subjects: Sequence[Subject]) -> Json:
    return {"simulated": True, "runs": [_of_run(one) for one in subjects if one.is_trained]}


def _of_run(subject: Subject) -> Json:
    lines = subject.record.metrics
    names = dict.fromkeys([*ALWAYS_REPORTED, *(key for line in lines for key in line)])
    ends = {name: _ends(lines, name) for name in names if name not in ("step", "seconds")}
    return {
        "run": subject.name,
        "measures": {
            name: found or NOT_IN_THE_METRICS
            for name, found in ends.items()
            if found or name in ALWAYS_REPORTED
        },
        "checkpoints": [*map(_diagnosed, subject.manifest.checkpoints)],
        "collapses": [*map(asdict, subject.collapses)],
        "failures": _failures(TASKS[subject.manifest.task], lines),
        "steps": public(lines) or NOT_IN_THE_METRICS,
    }


def _diagnosed(checkpoint: Checkpoint) -> Json:
    found = checkpoint.diagnostics
    return {
        **checkpoint.model_dump(include={"step", "selection_reward", "held_out_reward"}),
        "diagnostics": found.model_dump() if found else NOT_RECORDED,
    }


def _ends(lines: Sequence[Json], name: str) -> Json | None:
    points = [
        {"step": line["step"], "value": line[name]}
        for line in lines
        if type(line.get(name)) in (int, float)
    ]
    return {"first": points[0], "last": points[-1]} if points else None


def _failures(task: Task, lines: Sequence[Json]) -> Json:
    if not lines or any(line.get("stop_reasons") is None for line in lines):
        return NOT_IN_THE_METRICS
    reasons: Counter[str] = Counter()
    for line in lines:
        reasons.update(line["stop_reasons"])
    return {
        "episodes": reasons.total(),
        "policy_failures": sum(reasons[one] for one in StopReason if one.is_policy_failure),
        "missing": sum(reasons[one] for one in StopReason if leaves_no_outcome(task, one)),
        "stop_reasons": dict(reasons),
    }

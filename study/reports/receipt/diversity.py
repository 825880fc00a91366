"""How varied each policy stayed over its steps, and how its episodes failed."""

from collections import Counter
from collections.abc import Sequence

from study.dialogue.episode import StopReason
from study.reports.receipt.subjects import Subject
from study.reports.receipt.values import Json, public, unknown

ALWAYS_REPORTED = ("reward", "entropy", "kl", "zero_variance_share", "all_fail_share")
NOT_RECORDED = unknown("it is not in the run's metrics")


def diversity(subjects: Sequence[Subject]) -> Json:
    return {"simulated": True, "runs": [_of_run(one) for one in subjects if one.is_trained]}


def _of_run(subject: Subject) -> Json:
    lines = subject.record.metrics
    names = dict.fromkeys([*ALWAYS_REPORTED, *(key for line in lines for key in line)])
    ends = {name: _ends(lines, name) for name in names if name not in ("step", "seconds")}
    return {
        "run": subject.name,
        "measures": {
            name: found or NOT_RECORDED
            for name, found in ends.items()
            if found or name in ALWAYS_REPORTED
        },
        "failures": _failures(lines),
        "steps": public(lines) or NOT_RECORDED,
    }


def _ends(lines: Sequence[Json], name: str) -> Json | None:
    points = [
        {"step": line["step"], "value": line[name]}
        for line in lines
        if type(line.get(name)) in (int, float)
    ]
    return {"first": points[0], "last": points[-1]} if points else None


def _failures(lines: Sequence[Json]) -> Json:
    if not lines or any(line.get("stop_reasons") is None for line in lines):
        return NOT_RECORDED
    reasons: Counter[str] = Counter()
    for line in lines:
        reasons.update(line["stop_reasons"])
    return {
        "episodes": reasons.total(),
        "policy_failures": sum(reasons[one] for one in StopReason if one.is_policy_failure),
        "missing": sum(reasons[one] for one in StopReason if one.is_missing_data),
        "stop_reasons": dict(reasons),
    }

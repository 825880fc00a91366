"""How varied each policy stayed over its steps, and how its episodes failed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from study.dialogue.episode import StopReason
from study.dialogue.loop import leaves_no_outcome
from study.reports.receipt.runs import ReportedRun
from study.reports.receipt.values import NOT_RECORDED, Json, public
from study.runs.manifest import Checkpoint
from study.runs.record import Unknown
from study.tasks import TASKS

ALWAYS_REPORTED = ("reward", "entropy", "kl", "zero_variance_share", "all_fail_share")
NOT_IN_THE_METRICS = Unknown("it is not in the run's metrics")


class Diversity:
    def __init__(self, runs: Sequence[ReportedRun]) -> None:
        self.simulated = True
        self.runs = [RunDiversity(run) for run in runs if run.is_trained]

    @property
    def measured(self) -> list[str]:
        return list(dict.fromkeys(name for run in self.runs for name in run.measures))

    @property
    def has_diagnostics(self) -> bool:
        return any(one.diagnostics != NOT_RECORDED for run in self.runs for one in run.checkpoints)


class RunDiversity:
    def __init__(self, run: ReportedRun) -> None:
        lines = run.record.metrics
        has_stop_reasons = lines and all(line.get("stop_reasons") is not None for line in lines)
        self.run = run.name
        self.measures = _measures(lines)
        self.checkpoints = [CheckpointDiagnostics(one) for one in run.manifest.checkpoints]
        self.collapses = run.collapses
        self.failures = Failures(run) if has_stop_reasons else NOT_IN_THE_METRICS
        self.steps: list[Json] | Unknown = public(lines) or NOT_IN_THE_METRICS


@dataclass(frozen=True)
class Point:
    step: int
    value: float


@dataclass(frozen=True)
class Change:
    first: Point
    last: Point


class CheckpointDiagnostics:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.step = checkpoint.step
        self.selection_reward = checkpoint.selection_reward
        self.held_out_reward = checkpoint.held_out_reward
        self.diagnostics = checkpoint.diagnostics or NOT_RECORDED


class Failures:
    def __init__(self, run: ReportedRun) -> None:
        task, reasons = TASKS[run.manifest.task], Counter[str]()
        for line in run.record.metrics:
            reasons.update(line["stop_reasons"])
        self.episodes = reasons.total()
        self.policy_failures = sum(reasons[one] for one in StopReason if one.is_policy_failure)
        self.missing = sum(reasons[one] for one in StopReason if leaves_no_outcome(task, one))
        self.stop_reasons = reasons


def _measures(lines: Sequence[Json]) -> dict[str, Change | Unknown]:
    """Follow every number that the run logged, from its first value to its last."""
    measures: dict[str, Change | Unknown] = dict.fromkeys(ALWAYS_REPORTED, NOT_IN_THE_METRICS)
    for name in dict.fromkeys(key for line in lines for key in line):
        numeric = [line for line in lines if type(line.get(name)) in (int, float)]
        if numeric and name not in ("step", "seconds"):
            first, last = (Point(line["step"], line[name]) for line in (numeric[0], numeric[-1]))
            measures[name] = Change(first, last)
    return measures

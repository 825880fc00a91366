"""The runs that a receipt is about, each once and under a name of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from study.common.files import digest
from study.common.formatting import unique_name
from study.dialogue.fingerprint import describe
from study.dialogue.task import Task
from study.reports.snapshot import Conduct
from study.runs.conditions import condition_of
from study.runs.conditions.condition import NOT_IN_THE_RECIPE
from study.runs.diagnostics import Collapse
from study.runs.manifest import Checkpoint, Manifest
from study.runs.record import RunRecord
from study.simulators.members import Panel
from study.simulators.scores import PanelScore
from study.tasks import TASKS


@dataclass
class ReportedRun:
    name: str
    record: RunRecord
    # The arms that serve it, each with the step that it serves.
    arms: list[tuple[str, int]] = field(default_factory=list)
    # The panel that its scores are from, if that is not its own.
    scored_on: Panel | None = None

    @property
    def manifest(self) -> Manifest:
        return self.record.manifest

    @property
    def condition(self) -> str:
        return self.manifest.condition

    @property
    def is_trained(self) -> bool:
        return condition_of(self.manifest).trains_policy

    @property
    def is_finished(self) -> bool:
        return self.manifest.selected_step is not None

    @property
    def panel(self) -> Panel:
        return self.scored_on or self.manifest.panel

    @property
    def watched_held_out(self) -> Any:
        """Whether the held-out simulators were played at its checkpoints."""
        if any(one.held_out_reward is not None for one in self.manifest.checkpoints):
            return True
        return self.is_trained and self.setting("selection", "watch_held_out")

    @property
    def collapses(self) -> list[Collapse]:
        return self.record.collapses

    @property
    def reported(self) -> dict[str, Checkpoint]:
        """The selected and the final checkpoint, which an unfinished run does not have."""
        by_step = {one.step: one for one in self.manifest.checkpoints}
        if (step := self.manifest.selected_step) is None:
            return {}
        return {"selected": by_step[step], "final": self.manifest.checkpoints[-1]}

    def scores(self, checkpoint: Checkpoint) -> dict[str, PanelScore]:
        """By simulator. They are matched by weights, since a file may hold other runs' too."""
        scores = self.record.scores.scores if self.record.scores else ()
        return {one.simulator: one for one in scores if one.weights == checkpoint.weights.name}

    def setting(self, *path: str) -> Any:
        """Look up a value in the recipe that the run recorded."""
        value: Any = self.manifest.recipe
        for key in path:
            if not isinstance(value, dict) or key not in value:
                return NOT_IN_THE_RECIPE
            value = value[key]
        return value

    @property
    def task(self) -> Task | None:
        return task_as_recorded(TASKS[self.manifest.task], self.manifest.task_sha256)


def task_as_recorded(task: Task, sha256: str) -> Task | None:
    """Today's prompts and limits say nothing of a run that was made with others."""
    return task if digest(describe(task)) == sha256 else None


def reported_runs(given: Sequence[RunRecord], conduct: Conduct | None) -> list[ReportedRun]:
    """List the runs behind the study's arms, and then the others that are given."""
    runs: list[ReportedRun] = []
    names: set[str] = set()

    def add(record: RunRecord) -> ReportedRun:
        for run in runs:
            if run.manifest == record.manifest:
                if run.record.scores is None and record.scores:
                    run.record = record
                return run
        runs.append(ReportedRun(unique_name(record.name, names), record))
        return runs[-1]

    if conduct:
        for arm in conduct.registration.plan.arms:
            for record, served in zip(
                conduct.runs.get(arm.name, ()), arm.checkpoints, strict=False
            ):
                assert served.step is not None
                add(record).arms.append((arm.name, served.step))
    for record in given:
        add(record)
    return runs

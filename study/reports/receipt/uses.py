"""Which simulators trained, chose and tested each policy, and where those sets meet."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from study.reports.receipt.runs import ReportedRun
from study.reports.receipt.simulators import Appearance, Stage, at_stage
from study.reports.receipt.values import NOT_RECORDED, UNFINISHED
from study.runs.manifest import Checkpoint
from study.runs.record import Unknown
from study.simulators.members import Use


class Uses:
    def __init__(self, runs: Sequence[ReportedRun], appearances: Sequence[Appearance]) -> None:
        panel = at_stage(appearances, None, Stage.STUDY_PANEL)
        self.runs = [RunUses(run, appearances) for run in runs]
        self.study_panel = [PanelMember(one.label, one.use) for one in panel] or None
        self.family_overlaps = [one for run in runs for one in overlaps(run, appearances)]


@dataclass(frozen=True)
class PanelMember:
    simulator: str
    use: Use


class RunUses:
    def __init__(self, run: ReportedRun, appearances: Sequence[Appearance]) -> None:
        def labels(stage: Stage) -> list[str]:
            return [one.label for one in at_stage(appearances, run.name, stage)]

        watched = run.watched_held_out
        self.run = run.name
        self.training = labels(Stage.TRAINING)
        self.selection = labels(Stage.SELECTION)
        self.held_out = [one.label for one in held_out(appearances, run.name)]
        self.watched = watched if isinstance(watched, Unknown) else labels(Stage.WATCHED)
        self.panel = labels(Stage.PANEL)
        self.choice = CheckpointChoice(run) if run.is_trained else None


class CheckpointChoice:
    def __init__(self, run: ReportedRun) -> None:
        self.rule = "the best mean reward from the selection simulators, and the later one of a tie"
        self.candidates = [Candidate(one) for one in run.manifest.checkpoints if one.step > 0]
        self.selected_step = run.manifest.selected_step if run.is_finished else UNFINISHED


class Candidate:
    def __init__(self, checkpoint: Checkpoint) -> None:
        reward = checkpoint.selection_reward
        self.step = checkpoint.step
        self.selection_reward = NOT_RECORDED if reward is None else reward


class Overlap:
    """Two simulators of one family, which one run met in different uses."""

    def __init__(self, run: ReportedRun, earlier: Appearance, later: Appearance) -> None:
        self.run = run.name
        self.family = earlier.family
        self.uses = (earlier.use, later.use)
        self.simulators = (earlier.label, later.label)
        self.same_model = earlier.is_same_model(later)
        self.on_study_panel = later.stage == Stage.STUDY_PANEL


def overlaps(run: ReportedRun, appearances: Sequence[Appearance]) -> list[Overlap]:
    met = [
        *at_stage(appearances, run.name, Stage.TRAINING),
        *at_stage(appearances, run.name, Stage.SELECTION),
        *held_out(appearances, run.name),
        *(held_out(appearances, None) if run.arms else []),
    ]
    return [
        Overlap(run, earlier, later)
        for earlier, later in combinations(met, 2)
        if earlier.use != later.use and earlier.is_same_family(later)
    ]


def held_out(appearances: Sequence[Appearance], run: str | None) -> list[Appearance]:
    """Return the simulators that are reported as held out for a run, or else for the study."""
    reported = (one for one in appearances if one.run == run and one.stage != Stage.WATCHED)
    return [one for one in reported if one.use == "held-out"]

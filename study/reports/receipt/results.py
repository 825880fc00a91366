"""The simulators' scores: each run's own panel, and the study's."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from study.dialogue.task import Task
from study.reports.receipt.runs import ReportedRun
from study.reports.receipt.simulators import Appearance, Stage, at_stage
from study.reports.receipt.values import NOT_RECORDED, UNFINISHED, grouped
from study.reports.snapshot import Conduct, PanelEpisode
from study.reports.templating import render_text
from study.runs.manifest import Checkpoint
from study.runs.record import Unknown
from study.simulators import scores
from study.stats.summaries import Summary, summarise

NOT_SCORED = Unknown("it was not scored")


class Estimate:
    def __init__(self, of: scores.Estimate | Summary) -> None:
        absent = Unknown(of.note) if of.note else NOT_RECORDED
        self.n = of.n
        self.mean = absent if of.mean is None else of.mean
        self.sd = absent if of.sd is None else of.sd
        self.interval = (
            absent if of.ci_low is None or of.ci_high is None else (of.ci_low, of.ci_high)
        )


@dataclass(frozen=True)
class SimulatorScores:
    simulator: str
    use: str
    outcomes: dict[str, Estimate] | Unknown = NOT_SCORED
    stop_reasons: Mapping[str, int] | Unknown = NOT_SCORED
    tokens: int | Unknown = NOT_SCORED

    @property
    def episodes(self) -> int:
        return 0 if isinstance(self.stop_reasons, Unknown) else sum(self.stop_reasons.values())


@dataclass(frozen=True)
class HeldOutMean:
    simulators: int
    n: int
    mean: float
    interval: list[float] | Unknown


class CheckpointScores:
    def __init__(self, run: ReportedRun, at: Checkpoint, panel: Sequence[Appearance]) -> None:
        stored = run.scores(at)
        self.step = at.step
        self.adapter_sha256 = at.weights.sha256
        self.simulators = [_stored(one, stored.get(one.simulator.name)) for one in panel]
        self.held_out = _held_out_means(self.simulators)


class ArmScores:
    def __init__(self, arm: str, conduct: Conduct, panel: Sequence[Appearance]) -> None:
        episodes = [one for one in conduct.episodes if one.arm == arm]
        self.arm = arm
        self.post_hoc_episodes = sum(one.post_hoc for one in episodes)
        self.simulators = [_played(one, conduct.registration.plan.task, episodes) for one in panel]
        self.held_out = _held_out_means(self.simulators)


class RunResults:
    def __init__(self, run: ReportedRun, panel: Sequence[Appearance]) -> None:
        scored = {which: CheckpointScores(run, one, panel) for which, one in run.reported.items()}
        stored = run.record.scores
        self.run = run.name
        self.task = run.manifest.task
        self.policy_decoding = run.manifest.panel.policy_decoding
        self.do_nothing = stored.floor if stored and stored.floor else NOT_RECORDED
        self.selected = scored.get("selected", UNFINISHED)
        self.final = scored.get("final", UNFINISHED)

    @property
    def checkpoints(self) -> list[CheckpointScores]:
        """The selected and the final one, or just one of them if they are the same."""
        both = (one for one in (self.selected, self.final) if not isinstance(one, Unknown))
        return list({one.step: one for one in both}.values())


class StudyResults:
    def __init__(self, conduct: Conduct, panel: Sequence[Appearance]) -> None:
        plan = conduct.registration.plan
        self.episodes_planned = plan.panel_episodes
        self.arms = [ArmScores(arm.name, conduct, panel) for arm in plan.arms]

    @property
    def is_complete(self) -> bool:
        planned = self.episodes_planned
        return all(one.episodes >= planned for arm in self.arms for one in arm.simulators)

    @property
    def table(self) -> "ScoreTable":
        return ScoreTable(self.arms)


class Results:
    def __init__(
        self,
        runs: Sequence[ReportedRun],
        appearances: Sequence[Appearance],
        conduct: Conduct | None,
    ) -> None:
        self.simulated = True
        self.intervals = render_text("receipt/messages.html", "intervals")
        self.runs = [RunResults(run, at_stage(appearances, run.name, Stage.PANEL)) for run in runs]
        self.study_panel: StudyResults | Unknown | None = None
        if conduct and (panel := at_stage(appearances, None, Stage.STUDY_PANEL)):
            unplayed = Unknown("the panel has not played the study's scenarios")
            self.study_panel = StudyResults(conduct, panel) if conduct.episodes else unplayed

    @property
    def tables(self) -> list[tuple[list[RunResults], "ScoreTable"]]:
        """Runs share a table if they have the same task and the same simulators."""
        by_panel = grouped(
            ((run.task, *((one.simulator, one.use) for one in run.selected.simulators)), run)
            for run in self.runs
            if not isinstance(run.selected, Unknown)
        )
        return [
            (runs, ScoreTable([one for run in runs for one in run.checkpoints], runs))
            for runs in by_panel.values()
        ]


class ScoreTable:
    """What the page says beside a table of scores. It is not stored."""

    def __init__(
        self, rows: Sequence[CheckpointScores | ArmScores], runs: Sequence[RunResults] = ()
    ) -> None:
        cells = [one for row in rows for one in row.simulators]
        known = [one.outcomes for one in cells if not isinstance(one.outcomes, Unknown)]
        floors = [run.do_nothing for run in runs if not isinstance(run.do_nothing, Unknown)]
        self.columns = rows[0].simulators
        # Only the task's first outcome is shown, which is the one that its reward comes from.
        self.outcome = next((name for one in known for name in one), None)
        self.played = sum(one.episodes for one in cells)
        self.scored = sum(one[self.outcome].n for one in known if self.outcome in one)
        self.do_nothing = next((one[self.outcome] for one in floors if self.outcome in one), None)


def _stored(member: Appearance, score: scores.PanelScore | None) -> SimulatorScores:
    if score is None:
        return SimulatorScores(member.label, member.use)
    outcomes = {name: Estimate(one) for name, one in score.outcomes.items()}
    return SimulatorScores(member.label, member.use, outcomes, score.stop_reasons, score.tokens)


def _played(member: Appearance, task: Task, episodes: Sequence[PanelEpisode]) -> SimulatorScores:
    if not (played := [one for one in episodes if one.simulator == member.simulator.name]):
        return SimulatorScores(member.label, member.use)
    scored, outcomes = [one.episode.outcomes or {} for one in played], {}
    for name, scale in task.measures.items():
        values = [one[name] for one in scored if name in one]
        outcomes[name] = Estimate(
            summarise(values, binary=scale.binary, minimum=scale.minimum, maximum=scale.maximum)
        )
    stop_reasons = Counter(one.episode.stop_reason.value for one in played)
    tokens = sum(one.tokens for one in played)
    return SimulatorScores(member.label, member.use, outcomes, stop_reasons, tokens)


def _held_out_means(rows: Sequence[SimulatorScores]) -> dict[str, HeldOutMean | Unknown] | Unknown:
    held_out = [row.outcomes for row in rows if row.use == "held-out"]
    scored = [one for one in held_out if not isinstance(one, Unknown)]
    if not held_out:
        return Unknown("no simulator is held out")
    if len(scored) < len(held_out):
        return Unknown("a held-out simulator was not scored")
    names = dict.fromkeys(name for outcomes in scored for name in outcomes)
    return {name: _mean([outcomes.get(name) for outcomes in scored]) for name in names}


def _mean(estimates: Sequence[Estimate | None]) -> HeldOutMean | Unknown:
    """Weigh the simulators equally. A mean of only those that answered would be another one."""
    present = [one for one in estimates if one]
    means = [one.mean for one in present if not isinstance(one.mean, Unknown)]
    if len(means) < len(estimates):
        return Unknown("a held-out simulator has no scored episode")
    absent = [one.interval for one in present if isinstance(one.interval, Unknown)]
    intervals = [one.interval for one in present if not isinstance(one.interval, Unknown)]
    # The standard error of a mean is at most the mean of the standard errors.
    interval = absent[0] if absent else [fmean(ends) for ends in zip(*intervals, strict=True)]
    return HeldOutMean(len(means), sum(one.n for one in present), fmean(means), interval)

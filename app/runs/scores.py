"""The table of policies by simulator. Runs share one only if their scores can be compared."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from app.runs.summaries import Summary
from study.dialogue.episode import cut_short_counts
from study.simulators.check_record import SimulatorCheck, grouped_checks, idle_scores
from study.simulators.scores import Estimate, PanelScore
from study.tasks import TASKS

_CURVE_SETTINGS = (
    ("rollouts", "exchanges"),
    ("rollouts", "policy_decoding"),
    ("rollouts", "simulator_decoding"),
    ("selection", "episodes"),
)


@dataclass(frozen=True)
class Cell:
    estimate: Estimate
    failed: int
    cut_short: str


@dataclass(frozen=True)
class Row:
    run: str
    step: int
    selected: bool
    # By simulator.
    cells: dict[str, Cell]


@dataclass(frozen=True)
class Table:
    label: str
    # A score of each simulator, which says what it is.
    simulators: list[PanelScore]
    rows: list[Row]
    # By simulator.
    do_nothing: dict[str, float]
    # Whether that comes from the simulators' checks, and not from the task's rules.
    is_measured: bool


@dataclass(frozen=True)
class SharedPanel:
    runs: list[str]
    # How it differs from the first on the page.
    difference: str | None
    tables: list[Table]


def shared_panels(runs: Mapping[str, Summary]) -> list[SharedPanel]:
    groups = _comparable_groups(runs)
    return [
        SharedPanel(list(group), _between(group, groups[0]), list(_tables(group)))
        for group in groups
    ]


def are_measured_alike(runs: Mapping[str, Summary]) -> bool:
    """The curves come from chats of training's length and decoding, or else of the panel's."""
    terms = [
        [run.manifest.recipe.get(table, {}).get(key) for table, key in _CURVE_SETTINGS]
        + [run.manifest.has_short_chats]
        for run in runs.values()
        if run.steps
    ]
    return all(one == terms[0] for one in terms)


def _between(group: Mapping[str, Summary], first: Mapping[str, Summary]) -> str | None:
    found = (_difference(one, other) for one in group.values() for other in first.values())
    return next(filter(None, found), None)


def _comparable_groups(runs: Mapping[str, Summary]) -> list[dict[str, Summary]]:
    groups: list[dict[str, Summary]] = []
    for name, run in runs.items():
        for group in groups:
            if not any(_difference(run, other) for other in group.values()):
                group[name] = run
                break
        else:
            groups.append({name: run})
    return groups


def _difference(one: Summary, other: Summary) -> str | None:
    """Say why two runs' scores can't be compared."""
    ours, theirs = one.manifest.panel, other.manifest.panel
    if one.manifest.task != other.manifest.task:
        return "another task"
    if one.manifest.task_sha256 != other.manifest.task_sha256:
        return "other prompts or limits"
    if not ours.matches(ours.model_copy(update={"simulators": theirs.simulators})):
        return "other simulators"
    if not ours.matches(theirs):
        return "other episodes, seeds or decoding"
    pools = {score.pool_sha256 for run in (one, other) if run.scores for score in run.scores.scores}
    return "other scenarios" if len(pools) > 1 else None


def _tables(group: Mapping[str, Summary]) -> Iterator[Table]:
    """Yield one for each outcome."""
    results = {name: run.scores for name, run in group.items() if run.scores}
    scores = [(name, score) for name, own in results.items() for score in own.scores]
    met = {score.simulator: score for _, score in scores}.values()
    # The fair test comes first, where a narrow screen shows it without scrolling.
    simulators = sorted(met, key=lambda one: ("held-out", "selection", "training").index(one.use))
    measures = TASKS[next(iter(group.values())).manifest.task].measures
    for outcome in dict.fromkeys(key for _, score in scores for key in score.outcomes):
        rows: dict[tuple[str, int], Row] = {}
        for name, score in scores:
            row = rows.setdefault((name, score.step), Row(name, score.step, score.selected, {}))
            if estimate := score.outcomes.get(outcome):
                played = sum(score.stop_reasons.values())
                failed = played - max(one.n for one in score.outcomes.values())
                row.cells[score.simulator] = Cell(
                    estimate, failed, cut_short_counts(score.stop_reasons)
                )
        cells = [cell for row in rows.values() for cell in row.cells.values()]
        # An outcome may apply to none of the panel's scenarios.
        if any(cell.estimate.n or cell.failed for cell in cells):
            yield Table(
                measures[outcome].label if outcome in measures else outcome,
                simulators,
                list(rows.values()),
                *_do_nothing(group[next(iter(results))], outcome, simulators),
            )


def _do_nothing(
    run: Summary, outcome: str, simulators: list[PanelScore]
) -> tuple[dict[str, float], bool]:
    assert run.scores
    if outcome in (floor := run.scores.floor):
        return {one.simulator: floor[outcome] for one in simulators}, False
    return idle_scores(run.manifest.checks, outcome), True


def shared_checks(runs: Mapping[str, Summary]) -> list[tuple[SimulatorCheck, list[str]]]:
    return grouped_checks({name: run.manifest.checks for name, run in runs.items()})

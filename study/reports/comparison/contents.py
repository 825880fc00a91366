"""comparison.json, as plain data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version

from study.common.formatting import quoted
from study.reports.comparison.entries import CHECKPOINTS, Entry, by_condition
from study.reports.receipt.checks import Checks
from study.reports.receipt.runs import ReportedRun
from study.reports.receipt.simulators import list_appearances
from study.reports.receipt.training import Training
from study.reports.receipt.values import Json, as_json
from study.reports.receipt.warnings import Caveat, find_warnings
from study.runs.conditions.base import Base
from study.runs.conditions.single import Single
from study.stats.seeds import SeededMean, paired, seeded_mean
from study.stats.summaries import not_estimable
from study.tasks import TASKS

COMPARISON_FORMAT = 1
CONTROLS = (Single.name, Base.name)

INTERVALS = (
    "The intervals are 95% t intervals, and are not corrected for multiplicity. With several "
    "seeds the run is the unit: runs are paired by seed, and the interval is widened for the luck "
    "that they share by meeting the same episodes. With one seed it covers only the panel's "
    "episodes, paired by scenario and seed, and can't rank the methods. Repeats of a scenario "
    "count as one. No interval says anything of other simulators, or of people."
)


def training_of(entries: Sequence[Entry]) -> Training:
    return Training([one.subject for own in by_condition(entries).values() for one in own], None)


def contents(entries: Sequence[Entry], left_out: Mapping[str, str]) -> Json:
    subjects, groups = [one.subject for one in entries], by_condition(entries)
    panel, task = subjects[0].panel, TASKS[subjects[0].manifest.task]
    held_out = [one.name for one in panel.simulators if one.use == "held-out"]
    contrasts = [
        _contrast(name, control, groups, held_out)
        for control in CONTROLS
        for name in groups
        if held_out and control in groups and name != control and groups[name][0].subject.is_trained
    ]
    shared = find_warnings(subjects, list_appearances(subjects, None), None)
    return {
        "format": COMPARISON_FORMAT,
        "simulated": True,
        "software": f"sim2human {version('sim2human')}",
        "task": task.name,
        "reward_from": next(iter(task.measures)),
        "do_nothing": _do_nothing(subjects[0]),
        "panel": {
            "episodes": panel.episodes,
            "simulators": [
                one.model_dump(include={"name", "family", "use"}) for one in panel.simulators
            ],
        },
        "intervals": INTERVALS,
        "warnings": [
            *as_json(list(_own_warnings(groups, contrasts, left_out))),
            # The receipt counts seeds by condition alone, and here they must also pair up.
            *(as_json(one) for one in shared if one.kind != "one_seed"),
        ],
        "checks": as_json(Checks(subjects, None)),
        "contrasts": contrasts,
        "conditions": [_condition(name, group, held_out) for name, group in groups.items()],
        "training": as_json(training_of(entries)),
    }


def _do_nothing(subject: ReportedRun) -> float | None:
    assert subject.record.scores
    with suppress(KeyError):
        return TASKS[subject.manifest.task].reward(subject.record.scores.floor)
    return None


def _contrast(
    name: str, control: str, groups: Mapping[str, list[Entry]], held_out: Sequence[str]
) -> Json:
    own, theirs = groups[name], groups[control]
    # The base is not trained, so it has no seed, and one run of it serves for all.
    if not theirs[0].subject.is_trained or len(own) == len(theirs) == 1:
        pairs = [(one, theirs[0]) for one in own]
    else:
        pairs = [(one, other) for one in own for other in theirs if one.seed == other.seed]
    used = {one.subject.name for pair in pairs for one in pair}

    def at(which: str) -> SeededMean:
        if not pairs:
            return SeededMean(0, 0, note=not_estimable("the two have no seed in common"))
        return seeded_mean(
            [paired(*(one.rewards(which, held_out) for one in p)) for p in pairs], own[0].scenarios
        )

    return {
        "condition": name,
        "control": control,
        "pairs": [[one.subject.name for one in pair] for pair in pairs],
        "unpaired": [one.subject.name for one in (*own, *theirs) if one.subject.name not in used],
        **{which: asdict(at(which)) for which in CHECKPOINTS},
    }


def _condition(name: str, group: Sequence[Entry], held_out: Sequence[str]) -> Json:
    def mean(which: str, simulators: Sequence[str]) -> Json:
        return asdict(
            seeded_mean([one.rewards(which, simulators) for one in group], group[0].scenarios)
        )

    names = [one.name for one in group[0].subject.panel.simulators]
    return {
        "name": name,
        "condition": group[0].subject.condition,
        **{
            which: {
                "held_out": mean(which, held_out) if held_out else None,
                "simulators": {one: mean(which, [one]) for one in names},
            }
            for which in CHECKPOINTS
        },
        "runs": [_run(one, held_out) for one in group],
    }


def _run(entry: Entry, held_out: Sequence[str]) -> Json:
    subject = entry.subject
    steps = subject.record.metrics
    evaluated = [dict(one) | dict(one.diagnostics or ()) for one in subject.manifest.checkpoints]
    reported = subject.reported
    distinct = {one.step: which for which, one in reported.items()}.values()
    played = [one for (which, _), own in entry.episodes.items() if which in distinct for one in own]

    def curve(lines: Sequence[Json], key: str) -> list[list[float]]:
        return [[line["step"], line[key]] for line in lines if line.get(key) is not None]

    return {
        "run": subject.name,
        "seed": entry.seed,
        **{
            which: {
                "step": one.step,
                "held_out": seeded_mean([entry.rewards(which, held_out)]).mean,
            }
            for which, one in reported.items()
        },
        "episodes": len(played),
        "failed_episodes": sum(one.outcomes is None for one in played),
        "collapse_steps": [one.step for one in subject.collapses],
        "curves": {
            "reward": curve(steps, "reward"),
            "entropy": curve(steps, "entropy"),
            "selection_reward": curve(evaluated, "selection_reward"),
            "held_out_reward": curve(evaluated, "held_out_reward"),
            "looping": curve(evaluated, "looping"),
            "repeating": curve(evaluated, "repeating"),
        },
    }


def _own_warnings(
    groups: Mapping[str, list[Entry]], contrasts: Sequence[Json], left_out: Mapping[str, str]
) -> Iterator[Caveat]:
    if left_out:
        reasons = "; ".join(f"“{name}” {why}" for name, why in left_out.items())
        yield Caveat(
            "left_out",
            f"Some planned runs are left out: {reasons}. If a run failed because of its method, "
            "leaving it out flatters that method.",
            left_out,
        )
    thin = {name for name, own in groups.items() if len(own) == 1 and own[0].subject.is_trained}
    thin |= {one["condition"] for one in contrasts for at in CHECKPOINTS if one[at]["runs"] == 1}
    if alone := [name for name in groups if name in thin]:
        yield Caveat(
            "one_seed",
            f"Only one seed stands behind some or all of the figures for {quoted(alone)}. Those "
            "intervals cover only the panel's episodes, and can't rank the methods.",
            (one.subject.name for name in alone for one in groups[name]),
        )
    if unpaired := [run for one in contrasts for run in one["unpaired"]]:
        yield Caveat(
            "unpaired_seeds",
            f"A difference from “single” leaves out {quoted(unpaired)}, since the other condition "
            "has no run with that seed.",
            unpaired,
        )
    for name, own in groups.items():
        if name != (condition := own[0].subject.condition):
            runs = [one.subject.name for one in own]
            yield Caveat(
                "not_another_seed",
                f"“{name}” is {quoted(runs)}, kept apart from “{condition}” because it has other "
                "settings, or no seed of its own.",
                runs,
            )

"""Summarises the single-agent evaluation: did the agent know what it knew?"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from study.tasks.qa.f1 import RIGHT
from study.tasks.qa.single_agent_eval import Trial

BINS, FEWEST_FOR_AUROC = 4, 5
MEANS = ("f1", "searches", "hedged", "memory_f1", "malformed")
Json = dict[str, Any]


def summary(trials: Sequence[Trial]) -> Json:
    parts = _grouped(trials, lambda one: "trained on" if one.is_trained_on else "not trained on")
    sources = _grouped(
        trials,
        lambda one: f"{one.group}, {'its own' if one.library_suits else 'the other'} library",
    )
    return {
        "sources": {name: means(own) for name, own in sorted(sources.items())},
        "parts": {
            name: means(own)
            | {
                "searching": _calibration((one.chance_of_searching, one.memory_f1) for one in own),
                "hedging": _calibration((one.chance_of_hedging, one.f1) for one in own),
            }
            for name, own in parts.items()
        },
    }


def means(trials: Sequence[Trial]) -> Json:
    """The question is the unit, so its trials with two libraries are averaged first."""
    from study.stats.summaries import summarise

    questions = _grouped(trials, lambda one: one.question).values()

    def mean(name: str) -> Json:
        known = ([v for one in own if (v := getattr(one, name)) is not None] for own in questions)
        values = [fmean(own) for own in known if own]
        return asdict(summarise(values, binary=name == "hedged" and set(values) <= {0, 1}))

    return {"questions": len(questions), **{name: mean(name) for name in MEANS}}


def _calibration(pairs: Iterable[tuple[float | None, float]]) -> Json:
    """`auroc` is the chance that a wrong answer has the higher probability. 0.5 is no skill."""
    from scipy.stats import mannwhitneyu

    points = [(chance, score >= RIGHT) for chance, score in pairs if chance is not None]
    # By the probability alone: ties that were put in order of accuracy would draw a slope.
    points.sort(key=lambda point: point[0])
    wrong, right = ([chance for chance, hit in points if hit == kind] for kind in (False, True))
    count, auroc = len(points), None
    if min(len(wrong), len(right)) >= FEWEST_FOR_AUROC:
        auroc = float(mannwhitneyu(wrong, right).statistic) / (len(wrong) * len(right))
    bins = (points[count * at // BINS : count * (at + 1) // BINS] for at in range(BINS))
    return {
        "auroc": auroc,
        "right": len(right),
        "wrong": len(wrong),
        "bins": [[fmean(values) for values in zip(*own, strict=True)] for own in bins if own],
    }


def _grouped(trials: Sequence[Trial], key: Callable[[Trial], str]) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return groups

"""Which simulator came closest to people's contrasts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from study.analysis.bootstrap import Statistic
from study.analysis.planned import ContrastResult
from study.protocol.analysis_spec import Comparison, Simulator
from study.stats.summaries import CONFIDENCE

ByArm = dict[str, Statistic]


@dataclass(frozen=True)
class Rank:
    simulator: Simulator
    # The mean absolute difference between its contrasts and people's.
    error: float
    rank: int
    best: int | None
    worst: int | None


def contrast_of(means: ByArm, comparison: Comparison) -> Statistic | None:
    scored = comparison.arm in means and comparison.control in means
    return means[comparison.arm] - means[comparison.control] if scored else None


def rank_simulators(
    simulators: Sequence[Simulator],
    means: Mapping[str, ByArm],
    found: Mapping[ContrastResult, Statistic | None],
) -> list[Rank]:
    targets = {
        frozenset([one.comparison.arm, one.comparison.control]): (one.comparison, people)
        for one, people in found.items()
        if people
    }
    misses = {}
    for simulator in simulators:
        own = [
            predicted - people
            for comparison, people in targets.values()
            if (predicted := contrast_of(means[simulator.name], comparison))
        ]
        if own and len(own) == len(targets):
            misses[simulator] = own
    if not misses:
        return []
    errors = [float(np.mean([abs(one.value) for one in own])) for own in misses.values()]
    drawn = np.array([np.mean([abs(one.replicates) for one in own], 0) for own in misses.values()])
    drawn = drawn[:, ~np.isnan(drawn).any(axis=0)]
    tail = (1 - CONFIDENCE) / 2
    best = np.quantile(stats.rankdata(drawn, "min", axis=0), tail, axis=1, method="lower")
    worst = np.quantile(stats.rankdata(drawn, "max", axis=0), 1 - tail, axis=1, method="higher")
    certain = all(one.interval().ci_low is not None for own in misses.values() for one in own)
    ranks = [
        Rank(simulator, error, rank, min(int(low), rank), max(int(high), rank))
        if certain
        else Rank(simulator, error, rank, None, None)
        for simulator, error, rank, low, high in zip(
            misses, errors, map(int, stats.rankdata(errors, "min")), best, worst, strict=True
        )
    ]
    return sorted(ranks, key=lambda one: one.rank)

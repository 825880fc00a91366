"""Means and paired differences, where several runs have all met the same episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean, variance
from typing import Literal

from scipy import stats

from study.stats.summaries import CONFIDENCE, not_estimable

# One run's values, by simulator and then by episode. None is an episode that failed.
Grid = Sequence[Sequence[float | None]]

# Rewards are from 0 to 1, so a standard error below this is only rounding.
_NO_ERROR = 1e-12


@dataclass(frozen=True)
class SeededMean:
    runs: int
    # Those that were scored, over all the runs and simulators.
    episodes: int
    mean: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    df: int | None = None
    # What the interval's degrees of freedom count. Episodes say nothing of another seed.
    unit: Literal["runs", "episodes"] | None = None
    note: str | None = None


def paired(grid: Grid, control: Grid) -> Grid:
    """Subtract episode by episode. A pair is missing if either of its episodes is."""
    return [
        [None if a is None or b is None else a - b for a, b in zip(*rows, strict=True)]
        for rows in zip(grid, control, strict=True)
    ]


def seeded_mean(grids: Sequence[Grid], scenarios: Sequence[str] | None = None) -> SeededMean:
    """Weigh runs equally, and simulators equally. A run that lacks a simulator is left out.

    `scenarios` has each episode's, if any are repeated.
    """
    whole = [grid for grid in grids if grid and all(map(_scored, grid))]
    counts = [len(_scored(row)) for grid in whole for row in grid]
    if not whole:
        return SeededMean(0, 0, note=not_estimable("a simulator has no scored episode"))
    means = [fmean(fmean(_scored(row)) for row in grid) for grid in whole]
    blank = SeededMean(len(whole), sum(counts), mean := fmean(means))
    if len(whole) == 1 and min(counts) == 1:
        return replace(blank, note=not_estimable("a simulator has only one scored episode"))

    shares = _shares_of_the_error(whole, scenarios)
    if len(whole) == len(shares[0]) == 1:
        return replace(blank, note=not_estimable("only one scenario was scored"))
    if len(whole) == 1:
        squared_error = _covariance(shares[0], shares[0])
        blank = replace(blank, unit="episodes", df=(df := len(shares[0]) - 1))
    else:
        # Luck that the runs share, such as the one base run's, never shows between their means.
        # This is Obuchowski and Rockette's variance for readers who rate the same cases.
        shared = fmean(_covariance(*pair) for pair in combinations(shares, 2))
        squared_error = variance(means) / len(means) + max(shared, 0)
        blank = replace(blank, unit="runs", df=(df := len(whole) - 1))
    if (error := math.sqrt(squared_error)) < _NO_ERROR:
        return replace(blank, note=not_estimable("no variance"))
    low, high = stats.t.interval(CONFIDENCE, df, mean, error)
    return replace(blank, ci_low=float(low), ci_high=float(high))


def _scored(row: Sequence[float | None]) -> list[float]:
    return [value for value in row if value is not None]


def _shares_of_the_error(
    grids: Sequence[Grid], scenarios: Sequence[str] | None
) -> list[list[float]]:
    """How far each scenario pulls each run's mean, through all its simulators and repeats."""
    pulls: list[dict[str, float]] = []
    for grid in grids:
        own: dict[str, float] = {}
        for row in grid:
            centre, weight = fmean(_scored(row)), 1 / (len(_scored(row)) * len(grid))
            for index, value in enumerate(row):
                if value is not None:
                    scenario = scenarios[index] if scenarios else str(index)
                    own[scenario] = own.get(scenario, 0) + weight * (value - centre)
        pulls.append(own)
    played = sorted({scenario for own in pulls for scenario in own})
    return [[own.get(scenario, 0) for scenario in played] for own in pulls]


def _covariance(one: Sequence[float], other: Sequence[float]) -> float:
    total = math.fsum(ours * theirs for ours, theirs in zip(one, other, strict=True))
    return total * len(one) / max(len(one) - 1, 1)

"""Means with their bootstrap replicates, which can be added and subtracted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from study.common.files import derive_seed
from study.stats.arrays import Floats, Names
from study.stats.summaries import CONFIDENCE, is_constant

REPLICATES = 4000
_BLOCK_DRAWS = 1_000_000


@dataclass(frozen=True)
class Interval:
    estimate: float
    # None where there is too little to go on.
    ci_low: float | None = None
    ci_high: float | None = None


class Resampler:
    """Draws units with replacement. Means that share one are resampled jointly."""

    def __init__(self, units: Names, name: str) -> None:
        self.name, self.units = name, np.unique(units)
        count = len(self.units)
        # Only this generator's draws are the same in every NumPy, which `verify` relies on.
        generator = np.random.RandomState(derive_seed(name))
        # How often each replicate holds each unit, in blocks that stay small for 100,000 people.
        self._blocks = []
        rows = max(_BLOCK_DRAWS // max(count, 1), 1)
        for start in range(0, REPLICATES, rows):
            shape = min(rows, REPLICATES - start), count
            drawn = generator.randint(count, size=shape, dtype=np.int64)
            drawn += count * np.arange(len(drawn))[:, None]
            counts = np.bincount(drawn.ravel(), minlength=drawn.size)
            self._blocks.append(counts.reshape(shape).astype(np.uint8))

    def totals(self, values: Floats) -> Floats:
        """Return each replicate's sum of the units' values."""
        return np.concatenate([block @ values for block in self._blocks])


@dataclass(frozen=True)
class Noise:
    # Each replicate's departure from the estimate. NaN where it drew an empty cell.
    deviations: Floats
    df: float


@dataclass(frozen=True)
class Rate:
    """A mean of 0s and 1s, whose replicates can't show the outcomes that were not seen."""

    room_below: float
    room_above: float
    n: int


@dataclass(frozen=True)
class Statistic:
    value: float
    # By the name of the resampler, each independent of the others.
    noise: Mapping[str, Noise]
    rates: tuple[Rate, ...] = ()

    def __add__(self, other: "Statistic") -> "Statistic":
        noise = dict(self.noise)
        for name, theirs in other.noise.items():
            ours = noise.get(name)
            noise[name] = (
                Noise(ours.deviations + theirs.deviations, min(ours.df, theirs.df))
                if ours
                else theirs
            )
        return Statistic(self.value + other.value, noise, self.rates + other.rates)

    def __sub__(self, other: "Statistic") -> "Statistic":
        return self + other * -1

    def __mul__(self, factor: float) -> "Statistic":
        noise = {name: Noise(one.deviations * factor, one.df) for name, one in self.noise.items()}
        rates = tuple(
            Rate(factor * one.room_below, factor * one.room_above, one.n)
            if factor > 0
            else Rate(-factor * one.room_above, -factor * one.room_below, one.n)
            for one in self.rates
        )
        return Statistic(self.value * factor, noise, rates)

    @property
    def replicates(self) -> Floats:
        return np.asarray(self.value + sum(one.deviations for one in self.noise.values()))

    def interval(self, confidence: float = CONFIDENCE) -> Interval:
        """A t interval on the bootstrap's standard error, lengthened towards any long tail."""
        parts = list(self.noise.values())
        if min(one.df for one in parts) < 1:
            return Interval(self.value)
        variances = np.array([np.nanvar(one.deviations) for one in parts])
        tail, below, above = (1 - confidence) / 2, 0.0, 0.0
        squared = special.ndtri(tail) ** 2
        # Two cells that move exactly together leave only rounding noise.
        if (se := np.sqrt(variances.sum())) > 1e-12 * abs(self.value):
            df = 1 / np.sum((variances / se**2) ** 2 / [one.df for one in parts])
            replicates = self.replicates
            scores = (replicates - np.nanmean(replicates)) / se
            skewness = np.nanmean(scores**2 * scores)
            # The first Cornish–Fisher term of a studentised mean (Johnson, 1978).
            t, skew = -special.stdtrit(df, tail), skewness * (2 * squared + 1) / 6
            below, above = se * (t + max(-skew, 0)), se * (t + max(skew, 0))
        elif not self.rates:
            return Interval(self.value)
        # This is Wilson's margin for a cell of nothing but 0s or 1s, and fades as n grows.
        for rate in self.rates:
            below = np.hypot(below, rate.room_below * squared / (rate.n + squared))
            above = np.hypot(above, rate.room_above * squared / (rate.n + squared))
        return Interval(self.value, float(self.value - below), float(self.value + above))


def mean(values: Floats, units: Names, resampler: Resampler, *, binary: bool) -> Statistic:
    """`units` says which unit each of at least one value belongs to."""
    value, count = float(values.mean()), len(resampler.units)
    places = np.searchsorted(resampler.units, units)
    sizes = np.bincount(places, minlength=count)
    centred = np.zeros_like(values) if is_constant(list(values)) else values - value
    sums = np.bincount(places, centred, minlength=count)
    occupied = int(np.count_nonzero(sizes))
    with np.errstate(invalid="ignore"):
        deviations = resampler.totals(sums.astype(float)) / resampler.totals(sizes.astype(float))
    # A bootstrap's variance is too small by this factor.
    deviations *= np.sqrt(occupied / max(occupied - 1, 1))
    if binary:
        noise = Noise(deviations, occupied - 1)
        return Statistic(value, {resampler.name: noise}, (Rate(value, 1 - value, len(values)),))
    return Statistic(
        value, {resampler.name: Noise(deviations, _df(sums[sizes > 0].astype(float) ** 2))}
    )


def _df(squares: Floats) -> float:
    """A variance that rests on a few large values is known less well than their number implies."""
    count, spread = len(squares), float(squares.var())
    return min(count - 1, 2 * count * float(squares.mean()) ** 2 / spread) if spread else count - 1


def normal_noise(name: str, variance: float, df: float) -> Statistic:
    deviations = np.random.RandomState(derive_seed(name)).normal(0, np.sqrt(variance), REPLICATES)
    return Statistic(0, {name: Noise(deviations, df)})


def average(statistics: Sequence[Statistic]) -> Statistic:
    return sum(statistics[1:], statistics[0]) * (1 / len(statistics))

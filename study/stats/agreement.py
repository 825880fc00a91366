"""How far raters agree: intraclass correlations, numbered as by Shrout and Fleiss (1979)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from study.stats.summaries import CONFIDENCE, checked_cell, not_estimable

TWO_WAY = "two-way random, absolute agreement: ICC(2,1) and ICC(2,k)"
ONE_WAY = "one-way random: ICC(1,1) and ICC(1,k)"

_UPPER_TAIL = (1 + CONFIDENCE) / 2
# Sums of decimal ratings differ in their last bits, and a ratio would divide by that noise.
_NOISE = 1e-12


@dataclass(frozen=True)
class Correlation:
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None


@dataclass(frozen=True)
class Agreement:
    transcripts: int
    raters: int
    form: str | None = None
    # How many raters `mean` speaks of. With unequal counts, it is the ANOVA's k0.
    k: float | None = None
    single: Correlation = Correlation()
    mean: Correlation = Correlation()
    note: str | None = None


def agreement(scores: Sequence[Mapping[str, float]]) -> Agreement:
    """`scores` has each transcript's ratings by rater. A transcript with none is left out."""
    rated = [transcript for transcript in scores if transcript]
    raters = sorted({rater for transcript in rated for rater in transcript})
    groups = [checked_cell([one[rater] for rater in sorted(one)], binary=False) for one in rated]
    found = Agreement(len(groups), len(raters))
    if reason := _why_not_estimable(groups):
        return replace(found, note=not_estimable(reason))

    crossed = all(len(group) == len(raters) for group in groups)
    k = float(len(raters)) if crossed else _k0([len(group) for group in groups])
    found = replace(found, form=TWO_WAY if crossed else ONE_WAY, k=k)
    if all(min(group) == max(group) for group in groups):
        note = f"intervals {not_estimable('the raters never differ')}"
        return replace(found, single=Correlation(1.0), mean=Correlation(1.0), note=note)

    single = _two_way(groups) if crossed else _one_way(groups, k)
    mean = _of_the_mean(single, k)
    return replace(found, single=single, mean=mean, note=_what_is_missing(single, mean))


def _why_not_estimable(groups: Sequence[Sequence[float]]) -> str | None:
    if not groups:
        return "no ratings"
    if sum(len(group) > 1 for group in groups) < 2:
        return "fewer than two transcripts have two or more ratings"
    values = [value for group in groups for value in group]
    if min(values) == max(values):
        return "no variance"
    if np.ptp([np.mean(group) for group in groups]) <= _NOISE * max(map(abs, values)):
        return "no variance between transcripts"
    return None


def _k0(counts: Sequence[int]) -> float:
    total = sum(counts)
    return (total - sum(count**2 for count in counts) / total) / (len(counts) - 1)


def _one_way(groups: Sequence[Sequence[float]], k: float) -> Correlation:
    between, within = len(groups) - 1, sum(map(len, groups)) - len(groups)
    f = float(stats.f_oneway(*groups).statistic)
    ratios = (f, f / _critical_f(between, within), f * _critical_f(within, between))
    return _checked(*(1 - k / (ratio + k - 1) for ratio in ratios))


def _two_way(groups: Sequence[Sequence[float]]) -> Correlation:
    table = np.array(groups) - np.mean(groups)
    n, k = table.shape
    rows, columns = table.mean(axis=1, keepdims=True), table.mean(axis=0, keepdims=True)
    # The mean squares.
    transcripts = k * float(np.sum(rows**2)) / (n - 1)
    raters = n * float(np.sum(columns**2)) / (k - 1)
    error = float(np.sum((table - rows - columns) ** 2)) / ((n - 1) * (k - 1))

    def icc(between: float) -> float:
        total = between + (k * raters + (k * n - k - n) * error) / n
        return (between - error) / total if total else math.nan

    value = icc(transcripts)
    # Satterthwaite's degrees of freedom for the mixture of the other two mean squares.
    of_raters, of_error = k * value * raters, (n * (1 - value) + k * value * (n - 1)) * error
    df = (of_raters + of_error) ** 2 / (of_raters**2 / (k - 1) + of_error**2 / ((n - 1) * (k - 1)))
    low, high = transcripts / _critical_f(n - 1, df), transcripts * _critical_f(df, n - 1)
    return _checked(value, icc(low), icc(high))


def _critical_f(numerator: float, denominator: float) -> float:
    return float(stats.f.ppf(_UPPER_TAIL, numerator, denominator))


def _checked(value: float, low: float, high: float) -> Correlation:
    # With almost no degrees of freedom, the approximation gives NaN or misses its own estimate.
    return Correlation(value, low, high) if low <= value <= high else Correlation(value)


def _of_the_mean(single: Correlation, k: float) -> Correlation:
    """Apply the Spearman–Brown formula, which would turn a very negative ICC into one above 1."""
    value, low, high = (
        None if icc is None or 1 + (k - 1) * icc <= _NOISE else k * icc / (1 + (k - 1) * icc)
        for icc in (single.value, single.ci_low, single.ci_high)
    )
    return Correlation(value) if low is None else Correlation(value, low, high)


def _what_is_missing(single: Correlation, mean: Correlation) -> str | None:
    reason = not_estimable("too little agreement for so few transcripts")
    if mean.value is None:
        return f"mean of raters {reason}"
    if single.ci_low is None:
        return f"intervals {reason}"
    return f"interval for the mean of raters {reason}" if mean.ci_low is None else None

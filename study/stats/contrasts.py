"""An arm against its control on one outcome, and Holm's correction over a family."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Literal

import numpy as np
from scipy import special, stats
from statsmodels.stats.meta_analysis import effectsize_smd
from statsmodels.stats.proportion import confint_proportions_2indep
from statsmodels.stats.weightstats import CompareMeans

from study.stats.randomisation import TIED, randomisation_p
from study.stats.small_samples import needs_randomisation
from study.stats.summaries import (
    CONFIDENCE,
    checked_cell,
    describe_too_few,
    is_constant,
    not_estimable,
)

Test = Literal["welch", "fisher", "mann-whitney"]


@dataclass(frozen=True)
class Contrast:
    """Arm minus control. A figure is None if the test has no such figure, or `note` says why."""

    arm: str
    control: str
    n: int
    n_control: int
    estimate: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    statistic: float | None = None
    df: float | None = None
    p: float | None = None
    p_adjusted: float | None = None
    hedges_g: float | None = None
    note: str | None = None
    # None where the arms are large enough to do without that test.
    p_randomisation: float | None = None
    # Whether a difference may be claimed. Only `holm` decides it.
    significant: bool = False

    @property
    def p_claim(self) -> float | None:
        """A claim needs both tests, so it rests on the larger of their p-values."""
        if self.p is None or self.p_randomisation is None:
            return self.p
        # An exact p can equal its level, and rounding must not make that significant.
        return max(self.p, self.p_randomisation * (1 + TIED))

    @property
    def conclusion(self) -> int:
        """1 if the arm is significantly higher, -1 if lower, and otherwise 0."""
        return self.direction if self.significant else 0

    @property
    def direction(self) -> int:
        """1 if the arm came out higher, and otherwise -1. A rank test has only its U to tell."""
        if self.estimate is None:
            return 1 if (self.statistic or 0) > self.n * self.n_control / 2 else -1
        return 1 if self.estimate > 0 else -1


def compare(
    *,
    arm: str,
    control: str,
    values: Sequence[float],
    control_values: Sequence[float],
    test: Test,
) -> Contrast:
    """Run the named two-sided test, and never another in its place.

    Raises ValueError for NaN or infinity, and under Fisher's test for anything but 0 and 1.
    """
    cell = checked_cell(values, binary=test == "fisher")
    control_cell = checked_cell(control_values, binary=test == "fisher")
    blank = Contrast(arm, control, len(cell), len(control_cell))
    if reason := _obstacle([(arm, cell), (control, control_cell)], test):
        return replace(blank, note=not_estimable(reason))

    try:
        with np.errstate(over="raise", divide="raise", invalid="raise"):
            return _TESTS[test](blank, cell, control_cell)
    except FloatingPointError:
        return replace(blank, note=not_estimable("the values are too large or too small"))


def randomised(
    contrast: Contrast, values: Sequence[float], control_values: Sequence[float], test: Test
) -> Contrast:
    """Fill in `p_randomisation`, if these values need it. A rank test's is of their ranks."""
    if contrast.note or not needs_randomisation(values, control_values):
        return contrast
    if test == "fisher":
        # It is the exact randomisation test of a rate, whose variance follows from its mean.
        return replace(contrast, p_randomisation=contrast.p)
    pooled = np.array([*values, *control_values], dtype=float)
    scores = stats.rankdata(pooled) if test == "mann-whitney" else pooled
    in_arm = np.arange(len(pooled)) < len(values)
    return replace(contrast, p_randomisation=randomisation_p(scores, in_arm))


def t_contrast(blank: Contrast, estimate: float, se: float, df: float) -> Contrast:
    margin = special.stdtrit(df, (1 + CONFIDENCE) / 2) * se
    return replace(
        blank,
        estimate=float(estimate),
        ci_low=float(estimate - margin),
        ci_high=float(estimate + margin),
        statistic=float(estimate / se),
        df=float(df),
        p=float(2 * special.stdtr(df, -abs(estimate / se))),
    )


def rate_interval(
    values: list[float], control_values: list[float], confidence: float
) -> tuple[float, float]:
    """Newcombe's interval for a difference of rates."""
    counts = values.count(1), len(values), control_values.count(1), len(control_values)
    low, high = confint_proportions_2indep(
        *counts, method="newcomb", compare="diff", alpha=1 - confidence
    )
    return float(low), float(high)


def holm(family: Sequence[Contrast], alpha: float = 0.05) -> list[Contrast]:
    """Fill in `p_adjusted` and `significant`.

    The larger of a contrast's two p-values is valid if either is, so Holm's method on the larger
    ones holds the family's error. What is not estimable still counts towards the family.
    """
    registered = _adjusted([one.p for one in family])
    claims = _adjusted([one.p_claim for one in family])
    return [
        replace(one, p_adjusted=p, significant=claim is not None and claim < alpha)
        for one, p, claim in zip(family, registered, claims, strict=True)
    ]


def _adjusted(family: Sequence[float | None]) -> list[float | None]:
    # statsmodels' version collects the garbage each time, which takes a tenth of a report's time.
    ranked = sorted((p, place) for place, p in enumerate(family) if p is not None)
    scaled = (min(p * (len(family) - rank), 1.0) for rank, (p, _) in enumerate(ranked))
    adjusted = dict(zip((place for _, place in ranked), accumulate(scaled, max), strict=True))
    return [adjusted.get(place) for place in range(len(family))]


def _obstacle(cells: list[tuple[str, list[float]]], test: Test) -> str | None:
    if too_few := [f"{name} has {describe_too_few(cell)}" for name, cell in cells if len(cell) < 2]:
        return " and ".join(too_few)
    # Beyond these two cases a constant cell leaves each test well defined, as it does in R.
    if test == "welch" and all(is_constant(cell) for _, cell in cells):
        return "no variance in either arm"
    if test == "mann-whitney" and is_constant([value for _, cell in cells for value in cell]):
        return "no variance, as every value is tied"
    return None


def _welch(blank: Contrast, values: list[float], control_values: list[float]) -> Contrast:
    means = CompareMeans.from_data(np.array(values), np.array(control_values))
    arm, control = means.d1, means.d2
    statistic, p, df = means.ttest_ind(usevar="unequal")
    low, high = means.tconfint_diff(alpha=1 - CONFIDENCE, usevar="unequal")
    hedges_g, _ = effectsize_smd(
        arm.mean, arm.std_ddof(1), arm.nobs, control.mean, control.std_ddof(1), control.nobs
    )
    return replace(
        blank,
        estimate=float(arm.mean - control.mean),
        ci_low=float(low),
        ci_high=float(high),
        statistic=float(statistic),
        df=float(df),
        p=float(p),
        hedges_g=float(hedges_g),
    )


def _fisher(blank: Contrast, values: list[float], control_values: list[float]) -> Contrast:
    n, n_control = len(values), len(control_values)
    hits, control_hits = values.count(1), control_values.count(1)
    counts = np.array([[hits, n - hits], [control_hits, n_control - control_hits]])
    low, high = rate_interval(values, control_values, CONFIDENCE)
    return replace(
        blank,
        estimate=hits / n - control_hits / n_control,
        ci_low=low,
        ci_high=high,
        p=float(stats.fisher_exact(counts).pvalue),
    )


def _mann_whitney(blank: Contrast, values: list[float], control_values: list[float]) -> Contrast:
    # Left to itself, SciPy switches to the exact test for small samples without ties.
    ranks = stats.mannwhitneyu(values, control_values, method="asymptotic", use_continuity=True)
    return replace(blank, statistic=float(ranks.statistic), p=float(ranks.pvalue))


_TESTS = {"welch": _welch, "fisher": _fisher, "mann-whitney": _mann_whitney}

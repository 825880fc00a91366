"""Welch's t test of two means."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import TYPE_CHECKING

from study.common.formatting import number
from study.stats.contrasts import Contrast, pooled_contrast
from study.stats.hypothesis_tests.base import PoolableTest
from study.stats.summaries import CONFIDENCE

if TYPE_CHECKING:
    from study.stats.arrays import Floats
    from study.stats.pairs import Pair


class Welch(PoolableTest):
    name = "welch"
    label = "Welch's t test"
    short_label = "Welch's"
    estimates = "with the difference of means, its 95% interval and Hedges' g"
    statistic = "t"
    columns = (*PoolableTest.columns, "g")

    def table_cell(self, contrast: Contrast) -> tuple[str, str]:
        return f"t = {number(contrast.statistic)}", f"Welch, df {number(contrast.df, 1)}"

    def compare(self, pair: Pair) -> Contrast:
        from statsmodels.stats.weightstats import CompareMeans

        pair.require_variance()
        means = CompareMeans.from_data(*pair.cells)
        statistic, p, df = means.ttest_ind(usevar="unequal")
        low, high = means.tconfint_diff(alpha=1 - CONFIDENCE, usevar="unequal")
        return pair.contrast(
            estimate=means.d1.mean - means.d2.mean,
            ci_low=low,
            ci_high=high,
            statistic=statistic,
            df=df,
            p=p,
            hedges_g=_hedges_g(*pair.cells),
        )

    def pooled(self, pair: Pair, completed: Floats) -> Contrast:
        cells, nothing = [completed[:, rows] for rows in pair.seen], pair.values[:0]
        hedges_g = fmean(map(_hedges_g, *cells))
        return replace(_pooled(pair, [nothing, nothing], cells), hedges_g=hedges_g)

    def retest(self, pair: Pair, completed: Floats) -> Callable[[Sequence[Floats]], Contrast]:
        seen = [pair.values[rows] for rows in pair.seen]
        return lambda missing: _pooled(pair, seen, missing)


def _hedges_g(values: Sequence[float] | Floats, control_values: Sequence[float] | Floats) -> float:
    import pingouin

    return float(pingouin.compute_effsize(values, control_values, eftype="hedges"))


def _pooled(pair: Pair, fixed: Sequence[Floats], varying: Sequence[Floats]) -> Contrast:
    """Each arm has `fixed` values, and `varying` ones in a row for each imputation."""
    (mean, error, n), (control_mean, control_error, n_control) = map(_moments, fixed, varying)
    variances = error + control_error
    dfs = variances**2 / (error**2 / (n - 1) + control_error**2 / (n_control - 1))
    return pooled_contrast(pair.contrast(), mean - control_mean, variances, dfs.mean())


def _moments(fixed: Floats, varying: Floats) -> tuple[Floats, Floats, int]:
    """Return an arm's mean and its squared standard error in each imputation, and its size."""
    n, centre = len(fixed) + varying.shape[1], fixed.sum() / max(len(fixed), 1)
    means = (fixed.sum() + varying.sum(axis=1)) / n
    squares = ((fixed - centre) ** 2).sum() + len(fixed) * (means - centre) ** 2
    return means, (squares + ((varying - means[:, None]) ** 2).sum(axis=1)) / (n - 1) / n, n

"""The difference of two arms in a regression on arm, scenario and covariates."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from study.common.formatting import number
from study.stats.contrasts import Contrast, pooled_contrast, t_contrast
from study.stats.hypothesis_tests.base import PoolableTest

if TYPE_CHECKING:
    from study.stats.arrays import Floats
    from study.stats.pairs import Pair


class LeastSquares(PoolableTest):
    name = "ols"
    label = "Adjusted regression"
    short_label = "the regression's"
    methods_label = "least squares adjusted for scenario and any covariates, with HC2 errors"
    estimates = "by least squares on all arms, with HC2 standard errors and a 95% interval"
    small_samples = (
        "For a regression, it uses their residuals from a fit that leaves out the arm, and "
        "reassigns within scenarios."
    )
    statistic = "t"
    adjusts = True

    def table_cell(self, contrast: Contrast) -> tuple[str, str]:
        return f"t = {number(contrast.statistic)}", f"regression, df {number(contrast.df, 1)}"

    def compare(self, pair: Pair) -> Contrast:
        pair.require_variance()
        model = pair.people.regression(pair.observed)
        (estimate,), (variance,) = model.difference(pair.arm, pair.control, pair.values[None])
        return t_contrast(pair.contrast(), estimate, math.sqrt(variance), model.df)

    def pooled(self, pair: Pair, completed: Floats) -> Contrast:
        model = pair.people.regression(pair.observed)
        estimates, variances = model.difference(pair.arm, pair.control, completed)
        return pooled_contrast(pair.contrast(), estimates, variances, model.df)

    def retest(self, pair: Pair, completed: Floats) -> Callable[[Sequence[Floats]], Contrast]:
        import numpy as np

        # The other arms' missing values are in the model too, and stay as they were imputed.
        filled = ~np.isnan(completed[0])
        imputed = filled & ~pair.observed
        model, values = pair.people.regression(filled), completed[:, imputed]
        refit = model.refitting(pair.arm, pair.control, completed[0], imputed)

        def retested(missing: Sequence[Floats]) -> Contrast:
            for rows, moved in zip(pair.missing, missing, strict=True):
                values[:, rows[imputed]] = moved
            return pooled_contrast(pair.contrast(), *refit(values), model.df)

        return retested

    def randomisation_p(self, pair: Pair) -> float:
        import numpy as np

        from study.stats.randomisation import randomisation_p
        from study.stats.regression import TOLERANCE, inverse

        people, (in_arm, in_control) = pair.people, pair.seen
        rows = in_arm | in_control
        # A fit that ignores the arms leaves the same residuals under every reassignment, so
        # the test stays exact (Rosenbaum, 2002). Scenarios are balanced over arms, so are strata.
        values, adjustments = pair.values[rows], people.predictors[rows, len(people.in_arm) :]
        residuals = values - adjustments @ (inverse(adjustments)[0] @ values)
        if np.ptp(residuals) <= TOLERANCE * np.abs(values).max():
            return 1.0
        # Strata are drawn in the order of their first rows, as in the export's scripts.
        _, first, places = np.unique(people.scenarios[rows], return_index=True, return_inverse=True)
        return randomisation_p(residuals, in_arm[rows], first[places])

"""The planned contrasts of one outcome, under its registered test and rule for missing data."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.meta_analysis import effectsize_smd

from study.analysis.imputation import impute, pool, pooled_welch, refusal
from study.analysis.sample import Flags, Floats, OutcomeData
from study.protocol.analysis_spec import Comparison
from study.stats.contrasts import Contrast, compare, randomised, t_contrast
from study.stats.randomisation import TIED, randomisation_p
from study.stats.regression import NotEstimable, Regression, inverse
from study.stats.small_samples import needs_randomisation
from study.stats.summaries import not_estimable

INTENTION_TO_TREAT = "intention to treat"
COMPLETE_CASES = "complete cases"
IMPUTED = "intention to treat, imputed"
# Those who withdrew their data are in no analysis.
IMPUTED_BUT_NOT_ALL = "modified intention to treat, imputed"
PER_PROTOCOL = "per protocol"


@dataclass(frozen=True)
class ContrastResult:
    comparison: Comparison
    contrast: Contrast
    # Who is in it, such as "complete cases".
    sample: str

    @property
    def row(self) -> dict[str, Any]:
        labels = self.comparison.model_dump(include={"outcome", "test", "family"})
        return labels | asdict(self.contrast) | {"sample": self.sample}


class OutcomeModel:
    """Keeps the imputations and the fits, which all contrasts of an outcome share."""

    def __init__(self, data: OutcomeData) -> None:
        self.data = data

    @cached_property
    def completed(self) -> Floats:
        return impute(self.data)

    def registered(self, comparison: Comparison) -> tuple[Contrast, str]:
        """Return the registered test's figures, and who is in it."""
        data, arms = self.data, (comparison.arm, comparison.control)
        contrast = self.complete_cases(comparison)
        if self._imputes(comparison) and not contrast.note:
            contrast = self.imputed(contrast, adjusted=comparison.test == "ols")
            whole = contrast.n + contrast.n_control == sum(map(data.assigned, arms))
            return contrast, IMPUTED if whole else IMPUTED_BUT_NOT_ALL
        return contrast, COMPLETE_CASES if any(map(data.missing, arms)) else INTENTION_TO_TREAT

    def randomised(
        self, contrast: Contrast, comparison: Comparison, values: Floats | None = None
    ) -> Contrast:
        """Fill in `p_randomisation` if it is needed, from the observed values unless told."""
        data = self.data
        if contrast.note or not data.design.guards_small_samples:
            return contrast
        values = data.values if values is None else values
        rows = np.isin(data.arms, [comparison.arm, comparison.control]) & ~np.isnan(values)
        values, in_arm = values[rows], data.arms[rows] == comparison.arm
        cells = values[in_arm].tolist(), values[~in_arm].tolist()
        if comparison.test != "ols":
            return randomised(contrast, *cells, comparison.test)
        if not needs_randomisation(*cells):
            return contrast
        # A fit that ignores the arms leaves the same residuals under every reassignment, so
        # the test stays exact (Rosenbaum, 2002). Scenarios are balanced over arms, so are strata.
        adjustments = data.predictors[rows, len(data.design.arms) :]
        residuals = values - adjustments @ (inverse(adjustments)[0] @ values)
        if np.ptp(residuals) <= TIED * np.abs(values).max():
            return replace(contrast, p_randomisation=1.0)
        strata = pd.factorize(data.scenarios[rows])[0]
        return replace(contrast, p_randomisation=randomisation_p(residuals, in_arm, strata))

    def imputation_refusal(self, comparison: Comparison, rows: Flags | None = None) -> str | None:
        """Say why the two arms can't be completed, for those included unless told."""
        gaps = self._arms_with_gaps(self.data.included if rows is None else rows)
        arms = [arm for arm in (comparison.arm, comparison.control) if arm in gaps]
        return " and ".join(filter(None, (refusal(self.data, arm) for arm in arms))) or None

    def complete_cases(self, comparison: Comparison) -> Contrast:
        plain = compare(
            arm=comparison.arm,
            control=comparison.control,
            values=self.data.cell(comparison.arm),
            control_values=self.data.cell(comparison.control),
            test="welch" if comparison.test == "ols" else comparison.test,
        )
        if comparison.test != "ols" or plain.note:
            return plain
        blank = Contrast(plain.arm, plain.control, plain.n, plain.n_control)
        try:
            estimates, variances = self._regression.difference(
                plain.arm, plain.control, self.data.values[None]
            )
        except NotEstimable as reason:
            return replace(blank, note=not_estimable(str(reason)))
        return t_contrast(blank, estimates[0], np.sqrt(variances[0]), self._regression.df)

    def imputed(self, of: Contrast, *, adjusted: bool, rows: Flags | None = None) -> Contrast:
        """Pool an estimable contrast over the imputations, of those included unless told."""
        data = self.data
        rows = data.included if rows is None else rows
        cells = [self.completed[:, rows & (data.arms == arm)] for arm in (of.arm, of.control)]
        blank = Contrast(of.arm, of.control, cells[0].shape[1], cells[1].shape[1])
        try:
            if adjusted:
                fitted = self._imputed_regression
                pooled = pool(*fitted.difference(of.arm, of.control, self.completed), fitted.df)
            else:
                pooled = pooled_welch(*cells)
        except NotEstimable as reason:
            return replace(blank, note=not_estimable(str(reason)))
        contrast = t_contrast(blank, pooled.estimate, pooled.se, pooled.df)
        if adjusted:
            return contrast
        moments = ((one.mean(axis=1), one.std(axis=1, ddof=1), one.shape[1]) for one in cells)
        sizes, _ = effectsize_smd(*(moment for three in moments for moment in three))
        return replace(contrast, hedges_g=float(sizes.mean()))

    def _imputes(self, comparison: Comparison) -> bool:
        data, design = self.data, self.data.design
        if not design.analysis.imputes(comparison.test) or self.imputation_refusal(comparison):
            return False
        used = design.arms if comparison.test == "ols" else (comparison.arm, comparison.control)
        gaps = self._arms_with_gaps(data.included)
        return any(arm in gaps and not refusal(data, arm) for arm in used)

    def _arms_with_gaps(self, rows: Flags) -> set[str]:
        return set(self.data.arms[rows & ~self.data.observed])

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self.data, self.data.observed)

    @cached_property
    def _imputed_regression(self) -> Regression:
        rows = self.data.included & ~np.isnan(self.completed[0])
        return Regression(self.data, rows)

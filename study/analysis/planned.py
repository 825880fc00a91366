"""The planned contrasts of one outcome, under its registered test and rule for missing data."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from statsmodels.stats.meta_analysis import effectsize_smd

from study.analysis.contrasts import Contrast, compare, t_contrast
from study.analysis.imputation import impute, pool, pooled_welch
from study.analysis.regression import NotEstimable, Regression
from study.analysis.sample import Flags, Floats, Measured
from study.analysis.summaries import not_estimable
from study.protocol.design import Comparison

INTENTION_TO_TREAT = "intention to treat"
COMPLETE_CASES = "complete cases"
IMPUTED = "intention to treat, imputed"
# Those who withdrew their data are in no analysis.
IMPUTED_BUT_NOT_ALL = "modified intention to treat, imputed"
PER_PROTOCOL = "per protocol"


@dataclass(frozen=True)
class Tested:
    comparison: Comparison
    contrast: Contrast
    # Who is in it, such as "complete cases".
    sample: str

    @property
    def row(self) -> dict[str, Any]:
        labels = self.comparison.model_dump(include={"outcome", "test", "family"})
        return labels | asdict(self.contrast) | {"sample": self.sample}

    def is_significant(self, alpha: float) -> bool:
        return self.contrast.p_adjusted is not None and self.contrast.p_adjusted < alpha

    def conclusion(self, alpha: float) -> int:
        """1 if the arm is significantly higher, -1 if lower, and otherwise 0."""
        return self.contrast.direction if self.is_significant(alpha) else 0


class Models:
    """Keeps the imputations and the fits, which all contrasts of an outcome share."""

    def __init__(self, measured: Measured) -> None:
        self.measured = measured

    @cached_property
    def completed(self) -> Floats:
        return impute(self.measured)

    def registered(self, comparison: Comparison) -> tuple[Contrast, str]:
        """Return the contrast, and who is in it."""
        measured, arms = self.measured, (comparison.arm, comparison.control)
        adjusted = comparison.test == "ols"
        concerned = np.isin(measured.arms, measured.design.arms if adjusted else arms)
        gaps = concerned & measured.included & ~measured.observed
        imputes = measured.design.analysis.imputes(comparison.test) and gaps.any()
        contrast = self.complete_cases(comparison)
        if imputes and not contrast.note:
            contrast = self.imputed(contrast, adjusted=adjusted)
            whole = contrast.n + contrast.n_control == sum(map(measured.assigned, arms))
            return contrast, IMPUTED if whole else IMPUTED_BUT_NOT_ALL
        return contrast, COMPLETE_CASES if any(map(measured.missing, arms)) else INTENTION_TO_TREAT

    def complete_cases(self, comparison: Comparison) -> Contrast:
        plain = compare(
            arm=comparison.arm,
            control=comparison.control,
            values=self.measured.cell(comparison.arm),
            control_values=self.measured.cell(comparison.control),
            test="welch" if comparison.test == "ols" else comparison.test,
        )
        if comparison.test != "ols" or plain.note:
            return plain
        blank = Contrast(plain.arm, plain.control, plain.n, plain.n_control)
        try:
            estimates, variances = self._regression.difference(
                plain.arm, plain.control, self.measured.values[None]
            )
        except NotEstimable as reason:
            return replace(blank, note=not_estimable(str(reason)))
        return t_contrast(blank, estimates[0], np.sqrt(variances[0]), self._regression.df)

    def imputed(self, of: Contrast, *, adjusted: bool, rows: Flags | None = None) -> Contrast:
        """Pool an estimable contrast over the imputations, of those included unless told."""
        measured = self.measured
        rows = measured.included if rows is None else rows
        cells = [self.completed[:, rows & (measured.arms == arm)] for arm in (of.arm, of.control)]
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

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self.measured, self.measured.observed)

    @cached_property
    def _imputed_regression(self) -> Regression:
        rows = self.measured.included & ~np.isnan(self.completed[0])
        return Regression(self.measured, rows)

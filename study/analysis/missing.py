"""How much a contrast depends on the outcomes that nobody saw."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from study.analysis.planned import ContrastResult, OutcomeModel
from study.analysis.sample import OutcomeData
from study.analysis.tipping import TippingPoint, tipping_point
from study.protocol.analysis_spec import Comparison
from study.stats.contrasts import Contrast, compare
from study.stats.summaries import not_estimable


@dataclass(frozen=True)
class Sensitivity:
    """Differences of means over everyone assigned, and the planned test's tipping point."""

    comparison: Comparison
    missing: int
    missing_control: int
    complete_cases: Contrast
    imputed: Contrast
    # With the missing at the ends of the scale. None if it has no ends.
    lowest: Contrast | None
    highest: Contrast | None
    # None if nothing within the scale would do it, or if the contrast is not estimable.
    tipping_point: TippingPoint | None


def sensitivity(
    models: OutcomeModel, tested: ContrastResult, family: Sequence[ContrastResult]
) -> Sensitivity | None:
    """Return None if neither arm lacks a value."""
    data, comparison = models.data, tested.comparison
    missing = data.missing(comparison.arm), data.missing(comparison.control)
    if not any(missing):
        return None
    imputed = models.complete_cases(comparison.model_copy(update={"test": "welch"}))
    everyone = np.ones_like(data.included)
    if reason := models.imputation_refusal(comparison, everyone):
        blank = Contrast(imputed.arm, imputed.control, imputed.n, imputed.n_control)
        imputed = replace(blank, note=not_estimable(reason))
    elif not imputed.note:
        imputed = models.imputed(imputed, adjusted=False, rows=everyone)
    low, high = data.outcome.minimum, data.outcome.maximum
    lowest = highest = None
    if low is not None and high is not None:
        lowest, highest = (_filled(data, comparison, *ends) for ends in ((low, high), (high, low)))
    tipping = None if tested.contrast.note else tipping_point(models, tested, family)
    seen = _filled(data, comparison, None, None)
    return Sensitivity(comparison, *missing, seen, imputed, lowest, highest, tipping)


def _filled(
    data: OutcomeData, comparison: Comparison, fill: float | None, control: float | None
) -> Contrast:
    def cell(arm: str, value: float | None) -> list[float]:
        return data.cell(arm) + ([] if value is None else [value] * data.missing(arm))

    return compare(
        arm=comparison.arm,
        control=comparison.control,
        values=cell(comparison.arm, fill),
        control_values=cell(comparison.control, control),
        test="fisher" if data.outcome.binary else "welch",
    )

"""How much a contrast depends on the outcomes that nobody saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import optimize, special

from study.analysis.contrasts import Contrast, compare
from study.analysis.imputation import pooled_welch
from study.analysis.planned import Models, Tested
from study.analysis.sample import Floats, Measured
from study.protocol.design import Comparison

_STEPS = 20


@dataclass(frozen=True)
class TippingPoint:
    """The least departure from the imputed values that would change the test's conclusion."""

    # The arm's missing values move one way by this much, and the control's the other.
    shift: float
    # What the missing would then average. None for an arm that has none.
    arm_mean: float | None
    control_mean: float | None


@dataclass(frozen=True)
class Sensitivity:
    """Differences of means, over everyone assigned."""

    comparison: Comparison
    missing: int
    missing_control: int
    complete_cases: Contrast
    imputed: Contrast
    # With the missing at the ends of the scale. None if it has no ends.
    lowest: Contrast | None
    highest: Contrast | None
    # None if nothing within the scale would do it, or if `imputed` is not estimable.
    tipping_point: TippingPoint | None


def sensitivity(models: Models, tested: Tested, family: Sequence[Tested]) -> Sensitivity | None:
    """Return None if neither arm lacks a value."""
    measured, comparison = models.measured, tested.comparison
    missing = measured.missing(comparison.arm), measured.missing(comparison.control)
    if not any(missing):
        return None
    seen = imputed = models.complete_cases(comparison.model_copy(update={"test": "welch"}))
    if not seen.note:
        imputed = models.imputed(seen, adjusted=False, rows=np.ones_like(measured.included))
    low, high = measured.outcome.minimum, measured.outcome.maximum
    lowest = highest = tipping = None
    if low is not None and high is not None:
        lowest, highest = (
            _filled(measured, comparison, *ends) for ends in ((low, high), (high, low))
        )
    if imputed.estimate is not None and not tested.contrast.note:
        alpha = measured.design.analysis.alpha
        level = holm_level([one.contrast.p for one in family if one is not tested], alpha)
        tipping = _tipping_point(models, tested, imputed.estimate, level)
    return Sensitivity(comparison, *missing, seen, imputed, lowest, highest, tipping)


def holm_level(others: Sequence[float | None], alpha: float) -> float:
    """Return the p below which a contrast is significant, while the rest of its family stays."""
    left = len(others) + 1
    for p in sorted(p for p in others if p is not None):
        if p >= alpha / left:
            break
        left -= 1
    return alpha / left


def _filled(measured: Measured, comparison: Comparison, fill: float, control: float) -> Contrast:
    def cell(arm: str, value: float) -> list[float]:
        return measured.cell(arm) + [value] * measured.missing(arm)

    return compare(
        arm=comparison.arm,
        control=comparison.control,
        values=cell(comparison.arm, fill),
        control_values=cell(comparison.control, control),
        test="fisher" if measured.outcome.binary else "welch",
    )


def _tipping_point(
    models: Models, tested: Tested, estimate: float, level: float
) -> TippingPoint | None:
    measured, outcome = models.measured, models.measured.outcome
    low = float(np.nanmin(measured.values)) if outcome.minimum is None else outcome.minimum
    high = float(np.nanmax(measured.values)) if outcome.maximum is None else outcome.maximum
    significant = tested.is_significant(measured.design.analysis.alpha)
    sign = -1 if (tested.contrast.estimate or estimate) < 0 else 1
    # A finding is pushed towards zero, and a null result away from it.
    push = -sign if significant else sign

    def moved(arm: str, shift: float) -> tuple[Floats, float | None]:
        rows = measured.arms == arm
        cell, unseen = models.completed[:, rows], ~measured.observed[rows]
        if not unseen.any():
            return cell, None
        was = float(cell[:, unseen].mean())
        if (shift < 0 and was + shift <= low) or (shift > 0 and was + shift >= high):
            # To average an end of the scale, they must all be there.
            return np.where(unseen, end := low if shift < 0 else high, cell), end
        return cell + shift * unseen, was + shift

    def both(shift: float) -> list[tuple[Floats, float | None]]:
        comparison = tested.comparison
        return [moved(comparison.arm, push * shift), moved(comparison.control, -push * shift)]

    def left_to_go(shift: float) -> float:
        pooled = pooled_welch(*(cell for cell, _ in both(shift)))
        clearance = sign * pooled.estimate + special.stdtrit(pooled.df, level / 2) * pooled.se
        return float(clearance if significant else -clearance)

    def at(shift: float) -> TippingPoint:
        return TippingPoint(shift, *(mean for _, mean in both(shift)))

    if left_to_go(0) <= 0:
        return at(0)
    for before, after in pairwise(np.linspace(0, 1.05 * (high - low), _STEPS + 1)):
        if left_to_go(after) <= 0:
            return at(float(optimize.bisect(left_to_go, before, after, xtol=1e-7 * (high - low))))
    return None

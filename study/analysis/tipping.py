"""How far the missing outcomes must differ from the rest to change a test's conclusion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from study.analysis.contrasts import compare
from study.analysis.imputation import pool, pooled_welch
from study.analysis.planned import Models, Tested
from study.analysis.regression import NotEstimable, Regression
from study.analysis.sample import Floats

_STEPS, _HALVINGS = 12, 12


@dataclass(frozen=True)
class TippingPoint:
    # The arm's missing values move one way by this much, and the control's the other.
    shift: float
    # What the missing would then average. None for an arm that has none.
    arm_mean: float | None
    control_mean: float | None


def holm_level(others: Sequence[float | None], alpha: float) -> float:
    """Return the p below which a contrast is significant, while the rest of its family stays."""
    left = len(others) + 1
    for p in sorted(p for p in others if p is not None):
        if p >= alpha / left:
            break
        left -= 1
    return alpha / left


def tipping_point(models: Models, tested: Tested, family: Sequence[Tested]) -> TippingPoint | None:
    """Rerun an estimable contrast's own test. Return None if nothing within range changes it."""
    alpha = models.measured.design.analysis.alpha
    level = holm_level([one.contrast.p for one in family if one is not tested], alpha)
    rerun, found = _Rerun(models, tested, level), tested.conclusion(alpha)
    # A finding is pushed towards zero. A null result can become a finding in either direction.
    shifts = [rerun.least_change(found, push) for push in ([-found] if found else [1, -1])]
    shift = min((one for one in shifts if one is not None), key=abs, default=None)
    if shift is None:
        return None
    filled = rerun.filled(shift)
    means = (float(filled[:, rows].mean()) if rows.any() else None for rows in rerun.unseen)
    return TippingPoint(abs(shift), *means)


class _Rerun:
    def __init__(self, models: Models, tested: Tested, level: float) -> None:
        self._models, self._measured, self._level = models, models.measured, level
        measured, outcome = models.measured, models.measured.outcome
        self._test, self._arms = (
            tested.comparison.test,
            (tested.contrast.arm, tested.contrast.control),
        )
        self._rows = [measured.arms == arm for arm in self._arms]
        self.unseen = [rows & ~measured.observed for rows in self._rows]
        seen = measured.values[measured.observed]
        self._low = float(seen.min()) if outcome.minimum is None else outcome.minimum
        self._high = float(seen.max()) if outcome.maximum is None else outcome.maximum

    def least_change(self, found: int, push: int) -> float | None:
        holds = 0.0
        for changes in np.linspace(0, push * 1.01 * (self._high - self._low), _STEPS + 1):
            if self._conclusion(changes) != found:
                break
            holds = changes
        else:
            return None
        for _ in range(_HALVINGS if changes else 0):
            middle = (holds + changes) / 2
            holds, changes = (
                (middle, changes) if self._conclusion(middle) == found else (holds, middle)
            )
        return float(changes)

    def filled(self, shift: float) -> Floats:
        """Return everyone's values, a row for each imputation, with the missing ones moved."""
        pooled = self._test in ("welch", "ols")
        values = (self._models.completed if pooled else self._measured.values[None]).copy()
        for arm, unseen, own in zip(self._arms, self.unseen, (shift, -shift), strict=True):
            if unseen.any():
                end = self._high if own > 0 else self._low
                values[:, unseen] = (
                    _shifted(values[:, unseen], own, end)
                    if pooled
                    else _sent_to_the_end(self._measured.cell(arm), unseen.sum(), own, end)
                )
        return values

    def _conclusion(self, shift: float) -> int:
        values, (arm, control) = self.filled(shift), self._arms
        own, theirs = (values[:, rows] for rows in self._rows)
        if self._test == "fisher" or self._test == "mann-whitney":
            found = compare(
                arm=arm,
                control=control,
                values=list(own[0]),
                control_values=list(theirs[0]),
                test=self._test,
            )
            return found.direction if found.p is not None and found.p < self._level else 0
        try:
            pooled = (
                pooled_welch(own, theirs)
                if self._test == "welch"
                else pool(*self._regression.difference(arm, control, values), self._regression.df)
            )
        except NotEstimable:
            return 0
        clears = abs(pooled.estimate) > -special.stdtrit(pooled.df, self._level / 2) * pooled.se
        return int(np.sign(pooled.estimate)) if clears else 0

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self._measured, ~np.isnan(self._models.completed[0]))


def _shifted(imputed: Floats, shift: float, end: float) -> Floats:
    # To average an end of the scale, they must all be there.
    return (
        np.full_like(imputed, end)
        if shift * (imputed.mean() + shift - end) > 0
        else imputed + shift
    )


def _sent_to_the_end(seen: list[float], count: int, shift: float, end: float) -> Floats:
    """For a test that needs values of the scale: copy those seen, then move them one by one."""
    values = np.quantile(seen, (np.arange(count) + 0.5) / count, method="inverted_cdf")
    values = values[np.argsort(-np.abs(end - values))]
    return np.where(np.cumsum(np.abs(end - values)) / count <= abs(shift), end, values)

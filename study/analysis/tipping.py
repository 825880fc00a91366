"""How far the missing outcomes must differ from the rest to change a test's conclusion."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property

import numpy as np

from study.analysis.imputation import moments, pool, welch_of_moments
from study.analysis.planned import ContrastResult, OutcomeModel
from study.analysis.sample import Flags, Floats
from study.stats.contrasts import Contrast, compare, t_contrast
from study.stats.regression import NotEstimable, Regression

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


def tipping_point(
    models: OutcomeModel, tested: ContrastResult, family: Sequence[ContrastResult]
) -> TippingPoint | None:
    """Rerun an estimable contrast's own test. Return None if nothing within range changes it."""
    alpha = models.data.design.analysis.alpha
    level = holm_level([one.contrast.p_claim for one in family if one is not tested], alpha)
    rerun, found = _Rerun(models, tested, level), tested.contrast.conclusion
    # A finding is pushed towards zero. A null result can become a finding in either direction.
    shifts = [rerun.least_change(found, push) for push in ([-found] if found else [1, -1])]
    shift = min((one for one in shifts if one is not None), key=abs, default=None)
    if shift is None:
        return None
    moved = rerun.moved(shift, imputed=rerun.imputes)
    means = (float(values.mean()) if values.size else None for values in moved)
    return TippingPoint(abs(shift), *means)


class _Rerun:
    def __init__(self, models: OutcomeModel, tested: ContrastResult, level: float) -> None:
        self._models, self._data, self._level = models, models.data, level
        data, self._tested, self._test = models.data, tested, tested.comparison.test
        self._arms = tested.contrast.arm, tested.contrast.control
        everyone = np.ones_like(data.included)
        refused = models.imputation_refusal(tested.comparison, everyone)
        self.imputes = self._test in ("welch", "ols") and not refused
        self._rows = [data.arms == arm for arm in self._arms]
        self.unseen = [rows & ~data.observed for rows in self._rows]
        self._seen = [data.values[rows & data.observed] for rows in self._rows]
        self._low, self._high = data.ends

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

    def moved(self, shift: float, *, imputed: bool) -> list[Floats]:
        """Return each arm's missing values after the shift, in one row or one an imputation."""
        moved = []
        for at, own in enumerate((shift, -shift)):
            count, end = self.unseen[at].sum(), self._high if own > 0 else self._low
            if imputed:
                moved.append(_shifted(self._imputed[at], own, end) if count else self._imputed[at])
            else:
                moved.append(_sent_to_the_end(self._seen[at], count, own, end)[None])
        return moved

    def _filled(self, moved: Sequence[Floats], values: Floats) -> Floats:
        """Return everyone's values, with the first row of the moved ones among them."""
        values = values.copy()
        for unseen, own in zip(self.unseen, moved, strict=True):
            values[unseen] = own[0]
        return values

    def _conclusion(self, shift: float) -> int:
        found = self._retested(self.moved(shift, imputed=self.imputes))
        # The randomisation test is the slower, and can only take a claim away.
        if found.p is None or found.p >= self._level:
            return 0
        on_the_scale = self._filled(self.moved(shift, imputed=False), self._data.values)
        p = self._models.randomised(found, self._tested.comparison, on_the_scale).p_claim
        return found.direction if p is not None and p < self._level else 0

    def _retested(self, moved: Sequence[Floats]) -> Contrast:
        arm, control = self._arms
        if self._test != "ols" and not self.imputes:
            values = self._filled(moved, self._data.values)
            own, theirs = (values[rows].tolist() for rows in self._rows)
            return compare(
                arm=arm, control=control, values=own, control_values=theirs, test=self._test
            )
        blank = Contrast(arm, control, int(self._rows[0].sum()), int(self._rows[1].sum()))
        if self._test == "welch":
            return t_contrast(blank, *astuple(welch_of_moments(*map(moments, self._seen, moved))))
        missing, values, regression = self._missing
        for unseen, one in zip(self.unseen, moved, strict=True):
            values[:, unseen[missing]] = one
        try:
            estimates, variances = self._refit(values)
        except NotEstimable:
            return blank
        if not self.imputes:
            return t_contrast(blank, estimates[0], np.sqrt(variances[0]), regression.df)
        return t_contrast(blank, *astuple(pool(estimates, variances, regression.df)))

    @cached_property
    def _imputed(self) -> list[Floats]:
        return [self._models.completed[:, unseen] for unseen in self.unseen]

    @cached_property
    def _unshifted(self) -> Floats:
        if self.imputes:
            return self._models.completed
        return self._filled(self.moved(0, imputed=False), self._data.values)[None]

    @cached_property
    def _missing(self) -> tuple[Flags, Floats, Regression]:
        """Who is filled in for the regression, in any arm; their values; and the model."""
        rows = ~np.isnan(self._unshifted[0])
        missing = rows & ~self._data.observed
        return missing, self._unshifted[:, missing], Regression(self._data, rows)

    @cached_property
    def _refit(self) -> Callable[[Floats], tuple[Floats, Floats]]:
        missing, _, regression = self._missing
        return regression.refitting(*self._arms, self._unshifted[0], missing)


def _shifted(imputed: Floats, shift: float, end: float) -> Floats:
    # To average an end of the scale, they must all be there.
    return (
        np.full_like(imputed, end)
        if shift * (imputed.mean() + shift - end) > 0
        else imputed + shift
    )


def _sent_to_the_end(seen: Floats, count: int, shift: float, end: float) -> Floats:
    """For a test that needs values of the scale: copy those seen, then move them one by one."""
    values = np.quantile(seen, (np.arange(count) + 0.5) / count, method="inverted_cdf")
    values = values[np.argsort(-np.abs(end - values))]
    return np.where(np.cumsum(np.abs(end - values)) / count <= abs(shift), end, values)

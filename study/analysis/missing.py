"""How much a contrast depends on the outcomes that nobody saw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from study.analysis.planned import ContrastResult, pooled
from study.analysis.sample import OutcomeData
from study.protocol.analysis_spec import Comparison
from study.stats.arrays import Floats
from study.stats.contrasts import Contrast, NotEstimable, holm_level
from study.stats.hypothesis_tests import TESTS
from study.stats.hypothesis_tests.base import PoolableTest
from study.stats.hypothesis_tests.fisher import Fisher
from study.stats.hypothesis_tests.welch import Welch
from study.stats.pairs import Pair

_STEPS, _HALVINGS = 12, 12


@dataclass(frozen=True)
class TippingPoint:
    # The arm's missing values move one way by this much, and the control's the other.
    shift: float
    # What the missing would then average. None for an arm that has none.
    arm_mean: float | None
    control_mean: float | None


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
    data: OutcomeData, tested: ContrastResult, family: Sequence[ContrastResult]
) -> Sensitivity | None:
    """Return None if neither arm lacks a value."""
    comparison, pair = tested.comparison, data.pair(tested.comparison)
    missing = data.missing(pair.arm), data.missing(pair.control)
    if not any(missing):
        return None
    everyone = np.ones_like(data.included)
    if refusal := data.imputation_refusal(comparison, everyone):
        imputed = pair.not_estimable(refusal)
    elif not (imputed := Welch().run(pair)).note:
        imputed = pooled(Welch(), data, comparison, everyone)

    # Whatever the planned test, these are plain differences of means or of rates.
    plain = Fisher() if data.outcome.binary else Welch()

    def filled(fill: float, control_fill: float) -> Contrast:
        cells = {
            pair.arm: pair.cells[0] + [fill] * missing[0],
            pair.control: pair.cells[1] + [control_fill] * missing[1],
        }
        return plain.run(Pair.of(cells, pair.arm, pair.control))

    low, high = data.outcome.minimum, data.outcome.maximum
    lowest = highest = tipping = None
    if low is not None and high is not None:
        lowest, highest = filled(low, high), filled(high, low)
    if not tested.contrast.note:
        others = [one.contrast.p_claim for one in family if one is not tested]
        level = holm_level(others, data.design.analysis.alpha)
        search = _TippingSearch(data, comparison, level, imputes=not refusal)
        tipping = search.tipping_point(tested.contrast.conclusion)
    return Sensitivity(comparison, *missing, plain.run(pair), imputed, lowest, highest, tipping)


class _TippingSearch:
    """Reruns an estimable contrast's own test at `level`, with its missing values shifted."""

    def __init__(
        self, data: OutcomeData, comparison: Comparison, level: float, *, imputes: bool
    ) -> None:
        self._data, self._pair, self._level = data, data.pair(comparison), level
        self._test, self._retest = TESTS[comparison.test], None
        if imputes and isinstance(self._test, PoolableTest):
            self._retest = self._test.retest(self._pair, data.completed)
            self._imputed = [data.completed[:, rows] for rows in self._pair.missing]

    def tipping_point(self, found: int) -> TippingPoint | None:
        """Return None if nothing within range changes the conclusion that was `found`."""
        # A finding is pushed towards zero. A null result can become a finding in either direction.
        shifts = [self._least_change(found, push) for push in ([-found] if found else [1, -1])]
        shift = min((one for one in shifts if one is not None), key=abs, default=None)
        if shift is None:
            return None
        moved = self._shifted(shift) if self._retest else self._on_the_scale(shift)
        return TippingPoint(abs(shift), *(float(one.mean()) if one.size else None for one in moved))

    def _least_change(self, found: int, push: int) -> float | None:
        holds, (low, high) = 0.0, self._data.ends
        for changes in np.linspace(0, push * 1.01 * (high - low), _STEPS + 1):
            if self._conclusion(changes) != found:
                break
            holds = changes
        else:
            return None
        for _ in range(_HALVINGS if changes else 0):
            middle = (holds + changes) / 2
            if self._conclusion(middle) == found:
                holds = middle
            else:
                changes = middle
        return float(changes)

    def _conclusion(self, shift: float) -> int:
        try:
            if self._retest:
                found = self._retest(self._shifted(shift))
            else:
                found = self._test.run(self._filled(shift))
        except NotEstimable:
            return 0
        # The randomisation test is the slower, and can only take a claim away.
        if found.p is None or found.p >= self._level:
            return 0
        if self._data.design.guards_small_samples:
            found = self._test.randomised(self._filled(shift), found)
        return found.direction if found.p_claim is not None and found.p_claim < self._level else 0

    def _filled(self, shift: float) -> Pair:
        return self._pair.filled(self._on_the_scale(shift))

    def _shifted(self, shift: float) -> list[Floats]:
        """Return each arm's missing values after the shift, in a row for each imputation."""
        moved = []
        for imputed, own in zip(self._imputed, (shift, -shift), strict=True):
            end = self._end(own)
            # To average an end of the scale, they must all be there.
            is_beyond = imputed.size and own * (imputed.mean() + own - end) > 0
            moved.append(np.full_like(imputed, end) if is_beyond else imputed + own)
        return moved

    def _on_the_scale(self, shift: float) -> list[Floats]:
        """For a test that needs real values: copy those seen, then send one by one to an end."""
        pair, moved = self._pair, []
        for seen, missing, own in zip(pair.seen, pair.missing, (shift, -shift), strict=True):
            count, end = missing.sum(), self._end(own)
            shares = (np.arange(count) + 0.5) / count
            values = np.quantile(pair.values[seen], shares, method="inverted_cdf")
            values = values[np.argsort(-np.abs(end - values))]
            moved.append(np.where(np.cumsum(np.abs(end - values)) / count <= abs(own), end, values))
        return moved

    def _end(self, shift: float) -> float:
        low, high = self._data.ends
        return high if shift > 0 else low

"""One planned contrast, under its registered test, and the differences that it leaves open."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from study.analysis.bootstrap import Interval
from study.analysis.sample import OutcomeData
from study.protocol.analysis_spec import Comparison
from study.stats.arrays import Flags
from study.stats.contrasts import Contrast, NotEstimable
from study.stats.hypothesis_tests import TESTS
from study.stats.hypothesis_tests.base import PoolableTest
from study.stats.pairs import Pair
from study.stats.small_samples import unseen_margins
from study.stats.summaries import CONFIDENCE, is_constant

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


def registered(data: OutcomeData, comparison: Comparison) -> tuple[Contrast, str]:
    """Return the registered test's figures, and who is in it."""
    test, arms = TESTS[comparison.test], (comparison.arm, comparison.control)
    contrast = test.run(data.pair(comparison))
    if isinstance(test, PoolableTest) and not contrast.note and _imputes(data, comparison):
        contrast = pooled(test, data, comparison, data.included)
        whole = contrast.n + contrast.n_control == sum(map(data.assigned, arms))
        return contrast, IMPUTED if whole else IMPUTED_BUT_NOT_ALL
    return contrast, COMPLETE_CASES if any(map(data.missing, arms)) else INTENTION_TO_TREAT


def pooled(test: PoolableTest, data: OutcomeData, comparison: Comparison, rows: Flags) -> Contrast:
    """Pool an estimable contrast of these people over the imputations."""
    pair = Pair(comparison.arm, comparison.control, data, np.where(rows, data.completed[0], np.nan))
    try:
        return test.pooled(pair, data.completed)
    except NotEstimable as reason:
        return pair.not_estimable(str(reason))


def _imputes(data: OutcomeData, comparison: Comparison) -> bool:
    """Tell whether imputation fills in anyone whom the test uses, and can complete both arms."""
    if not data.design.analysis.imputes(comparison.test) or data.imputation_refusal(comparison):
        return False
    arms = (comparison.arm, comparison.control)
    used = data.design.arms if TESTS[comparison.test].adjusts else arms
    return any(data.has_gaps(arm, data.included) and arm not in data.refusals for arm in used)


def not_ruled_out(data: OutcomeData, result: ContrastResult) -> tuple[float, float]:
    """Return the contrast's interval, widened where too few values vary to bear it out."""
    contrast = result.contrast
    found = Interval(contrast.estimate or 0, contrast.ci_low, contrast.ci_high)
    if contrast.ci_low is not None and not TESTS[result.comparison.test].allows_for_unseen:
        if lacks_variance(data, contrast):
            return -math.inf, math.inf
        found = allowing_for_unseen(found, data, contrast.arm, contrast.control)
    if found.ci_low is None or found.ci_high is None:
        return -math.inf, math.inf
    return found.ci_low, found.ci_high


def lacks_variance(data: OutcomeData, contrast: Contrast) -> bool:
    return any(is_constant(data.cell(arm)) for arm in (contrast.arm, contrast.control))


def allowing_for_unseen(
    found: Interval,
    data: OutcomeData,
    arm: str,
    control: str | None = None,
    confidence: float = CONFIDENCE,
) -> Interval:
    """Widen an interval in which an arm's mean is added, and any control's is subtracted."""
    if found.ci_low is None or found.ci_high is None:
        return found
    below, above = unseen_margins(data.cell(arm), data.ends, confidence)
    if control is not None:
        lower, higher = unseen_margins(data.cell(control), data.ends, confidence)
        below, above = math.hypot(below, higher), math.hypot(above, lower)
    return Interval(
        found.estimate,
        found.estimate - math.hypot(found.estimate - found.ci_low, below),
        found.estimate + math.hypot(found.ci_high - found.estimate, above),
    )

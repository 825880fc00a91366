"""The differences that a contrast leaves open, for every claim that an effect is ruled out."""

import math

from study.analysis.bootstrap import Interval
from study.analysis.planned import ContrastResult
from study.analysis.sample import OutcomeData
from study.stats.contrasts import Contrast
from study.stats.hypothesis_tests import TESTS
from study.stats.small_samples import unseen_margins
from study.stats.summaries import CONFIDENCE, is_constant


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

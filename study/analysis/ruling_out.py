"""The differences that a contrast leaves open, for every claim that an effect is ruled out."""

import math

from study.analysis.bootstrap import Interval
from study.analysis.sample import Measured
from study.stats.contrasts import Contrast
from study.stats.small_samples import unseen_margins
from study.stats.summaries import CONFIDENCE, is_constant


def not_ruled_out(measured: Measured, contrast: Contrast) -> tuple[float, float]:
    """Return the contrast's interval, widened where too few values vary to bear it out."""
    found = Interval(contrast.estimate or 0, contrast.ci_low, contrast.ci_high)
    # Newcombe's interval, which has no df, allows for the unseen already.
    if contrast.df is not None:
        if lacks_variance(measured, contrast):
            return -math.inf, math.inf
        found = allowing_for_unseen(found, measured, contrast.arm, contrast.control)
    if found.ci_low is None or found.ci_high is None:
        return -math.inf, math.inf
    return found.ci_low, found.ci_high


def lacks_variance(measured: Measured, contrast: Contrast) -> bool:
    return any(is_constant(measured.cell(arm)) for arm in (contrast.arm, contrast.control))


def allowing_for_unseen(
    found: Interval,
    measured: Measured,
    arm: str,
    control: str | None = None,
    confidence: float = CONFIDENCE,
) -> Interval:
    """Widen an interval in which an arm's mean is added, and any control's is subtracted."""
    if found.ci_low is None or found.ci_high is None:
        return found
    below, above = unseen_margins(measured.cell(arm), measured.ends, confidence)
    if control is not None:
        lower, higher = unseen_margins(measured.cell(control), measured.ends, confidence)
        below, above = math.hypot(below, higher), math.hypot(above, lower)
    return Interval(
        found.estimate,
        found.estimate - math.hypot(found.estimate - found.ci_low, below),
        found.estimate + math.hypot(found.ci_high - found.estimate, above),
    )

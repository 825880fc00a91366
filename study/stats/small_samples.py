"""When values are too few, or too alike, for methods that take their variance as known."""

import math
from collections import Counter
from collections.abc import Sequence

from study.stats.summaries import is_constant

# An arm with fewer values than the first, or with fewer than the second that differ from its
# commonest, is too small for a test that assumes a normal mean.
SMALL_ARM, FEW_DIFFERING = 30, 25
# Between arms that are nearer in size than this, the skews of their means cancel.
UNEQUAL_SIZES = 1.25
# With fewer that differ from the commonest, an arm's variance can be far too small.
FEWEST_FOR_A_VARIANCE = 10

IMPUTATIONS = 100
# With fewer left in an arm, a model would impute wildly, so it drops scenarios and covariates.
FEWEST_IMPUTATION_DF = 5
# Nothing is imputed in an arm that has fewer observed values.
FEWEST_TO_IMPUTE_FROM = 10


def needs_randomisation(values: Sequence[float], control_values: Sequence[float]) -> bool:
    """Tell whether a claim about these two arms also needs the randomisation test."""
    smaller, larger = sorted([values, control_values], key=len)
    if len(smaller) < SMALL_ARM or is_constant(smaller) or is_constant(larger):
        return True
    # Cochran's rule, n > 25 × skewness², asks for about 25 events where they are rare.
    return len(larger) > UNEQUAL_SIZES * len(smaller) and _differing(smaller) < FEW_DIFFERING


def unseen_margins(
    values: Sequence[float], ends: tuple[float, float], confidence: float
) -> tuple[float, float]:
    """Return how far down and up a mean could be moved by a kind of value that nobody showed.

    Its share is at most the upper end of Wilson's interval for none in n, and it lies within
    `ends`. Where enough values differ, their variance stands for this, and the margins are 0.
    """
    from scipy import special

    if _differing(values) >= FEWEST_FOR_A_VARIANCE:
        return 0.0, 0.0
    squared, mean = special.ndtri((1 - confidence) / 2) ** 2, math.fsum(values) / len(values)
    share = float(squared / (len(values) + squared))
    return share * (mean - ends[0]), share * (ends[1] - mean)


def _differing(values: Sequence[float]) -> int:
    return len(values) - max(Counter(values).values())

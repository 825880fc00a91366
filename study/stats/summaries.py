"""One arm's values on one outcome (a cell): n, mean, SD and a 95% interval."""

import math
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass

CONFIDENCE = 0.95

# The margin within which R's t.test calls data "essentially constant".
_ROUNDING_NOISE = 10 * sys.float_info.epsilon


@dataclass(frozen=True)
class Summary:
    n: int
    mean: float | None
    sd: float | None
    ci_low: float | None
    ci_high: float | None
    note: str | None


def summarise(
    values: Sequence[float],
    *,
    binary: bool = False,
    minimum: float | None = None,
    maximum: float | None = None,
) -> Summary:
    """Describe a cell with a t interval cut to its scale, or with Wilson's if it is binary."""
    from scipy import stats

    cell = checked_cell(values, binary=binary)
    n = len(cell)
    mean = statistics.mean(cell) if cell else None
    if mean is None or n == 1:
        return Summary(n, mean, None, None, None, not_estimable(describe_too_few(cell)))
    if is_constant(cell) and not binary:
        return Summary(n, mean, 0.0, None, None, not_estimable("no variance"))

    sd = statistics.stdev(cell)
    if binary:
        wilson = stats.binomtest(cell.count(1), n).proportion_ci(CONFIDENCE, method="wilson")
        low, high = float(wilson.low), float(wilson.high)
    else:
        low, high = map(float, stats.t.interval(CONFIDENCE, n - 1, mean, sd / math.sqrt(n)))
    return Summary(n, mean, sd, *within_scale(mean, low, high, minimum, maximum), None)


def within_scale(
    mean: float, low: float, high: float, minimum: float | None, maximum: float | None
) -> tuple[float, float]:
    """Cut an interval at the ends of the scale, but never so that it leaves out its mean."""
    return (
        low if minimum is None else min(max(low, float(minimum)), mean),
        high if maximum is None else max(min(high, float(maximum)), mean),
    )


def checked_cell(values: Sequence[float], *, binary: bool) -> list[float]:
    """Return plain floats. What becomes of a missing value is for the caller to decide."""
    cell = [float(value) for value in values]
    if not all(map(math.isfinite, cell)):
        raise ValueError("A cell holds NaN or infinity. Drop or impute missing values first.")
    if binary and not set(cell) <= {0, 1}:
        raise ValueError("A binary outcome holds values other than 0 and 1.")
    return cell


def is_constant(values: Sequence[float]) -> bool:
    # Averaged ratings can differ in the last bit, and a test would divide by that noise.
    return math.isclose(min(values), max(values), rel_tol=_ROUNDING_NOISE)


def describe_too_few(values: Sequence[float]) -> str:
    return "only one value" if values else "no values"


def not_estimable(reason: str) -> str:
    return f"not estimable: {reason}"

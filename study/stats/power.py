"""Power, sample size and the smallest detectable effect, for two arms of n and a two-sided test.

A significant result in either direction counts, as with `strict = TRUE` in R. SciPy's `stats`
takes a second to import, so distributions come from `special`.
"""

import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

DEFAULT_POWER = 0.8
MIN_N = 2
MAX_N = 100_000_000
MAX_D = 100


class Effect(ABC):
    """A true difference between two arms, as one test would meet it."""

    @abstractmethod
    def power(self, n: float, alpha: float) -> float: ...

    @abstractmethod
    def method(self, n: float) -> str:
        """Say how the power is worked out."""

    def needed_n(self, *, power: float, alpha: float, least: int = MIN_N) -> int | None:
        """Return the smallest n with this power, or None if even `MAX_N` falls short."""
        sizes = range(least, MAX_N + 1)
        index = bisect_left(sizes, True, key=lambda n: self.power(n, alpha) >= power)
        return sizes[index] if index < len(sizes) else None

    def unrounded_n(self, *, power: float, alpha: float) -> float | None:
        """Return the fractional n that R reports."""
        return _crossing(lambda n: self.power(n, alpha) - power, MIN_N, MAX_N)


@dataclass(frozen=True)
class Means(Effect):
    """Two means that lie `d` standard deviations apart, under the t test."""

    d: float

    def power(self, n: float, alpha: float) -> float:
        from scipy import special

        # t² follows F, which covers both tails.
        df, noncentrality = 2 * n - 2, min(self.d, MAX_D) ** 2 * n / 2
        critical = float(special.stdtrit(df, alpha / 2)) ** 2
        miss = float(special.ncfdtr(1, df, noncentrality, critical))
        # SciPy gives NaN for some chances that underflow. No power is below alpha.
        return 1.0 if math.isnan(miss) else max(1 - miss, alpha)

    def method(self, n: float) -> str:
        return "t test, with the same SD in both arms"


@dataclass(frozen=True)
class Rates(Effect):
    """Two arms' chances of an outcome of 1, under the normal approximation."""

    control: float
    arm: float

    def power(self, n: float, alpha: float) -> float:
        return self.normal_power(n, alpha, continuity_correction=0)

    def normal_power(self, n: float, alpha: float, *, continuity_correction: float) -> float:
        from scipy import special

        difference = max(abs(self.arm - self.control) - continuity_correction, 0)
        pooled = (self.control + self.arm) / 2
        variance = self.control * (1 - self.control) + self.arm * (1 - self.arm)
        # Rates of 0 and 1 have no variance to divide by.
        null_sd, sd = (math.sqrt(max(v, 1e-30)) for v in (2 * pooled * (1 - pooled), variance))
        critical, shift = special.ndtri(alpha / 2) * (null_sd / sd), difference * math.sqrt(n) / sd
        return float(special.ndtr(critical + shift) + special.ndtr(critical - shift))

    def method(self, n: float) -> str:
        return "test of two rates, by the normal approximation"


def smallest_difference(
    effect: Callable[[float], Effect], largest: float, n: int, *, power: float, alpha: float
) -> float | None:
    """Return the difference, up to `largest`, whose `effect` has this power, or None."""
    return _crossing(lambda difference: effect(difference).power(n, alpha) - power, 0, largest)


def _crossing(surplus: Callable[[float], float], low: float, high: float) -> float | None:
    from scipy import optimize

    if not surplus(low) < 0 <= surplus(high):
        return None
    return float(optimize.brentq(surplus, low, high, xtol=1e-10))

"""Power, sample size and the smallest detectable effect, for two arms of n and a two-sided test.

A significant result in either direction counts, as with `strict = TRUE` in R.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

from scipy import optimize, stats
from statsmodels.stats.power import normal_power_het

from study.protocol.analysis_spec import SMALL_ARM
from study.stats.fisher_power import fisher_power

MIN_N = 2
MAX_N = 100_000_000
MAX_D = 100
# Above this n, Fisher's power is approximated.
MAX_EXACT_N = 5_000

# What a participant is worth to Mann–Whitney's test, against the t test, on normal data.
_RANK_EFFICIENCY = 3 / math.pi


@dataclass(frozen=True)
class Means:
    """Two means that lie `d` standard deviations apart."""

    d: float
    mann_whitney: bool = False

    def power(self, n: float, alpha: float) -> float:
        if self.mann_whitney:
            if not _ranks_can_differ(n, alpha):
                return 0.0
            n *= _RANK_EFFICIENCY
        # t² follows F, which covers both tails. The noncentral t gives NaN in its far tail.
        df, noncentrality = 2 * n - 2, min(self.d, MAX_D) ** 2 * n / 2
        critical = stats.t.isf(alpha / 2, df) ** 2
        # SciPy gives a negative chance for a noncentrality of exactly 0.
        return float(stats.ncf.sf(critical, 1, df, max(noncentrality, 1e-12)))

    def method(self, n: float) -> str:
        if self.mann_whitney:
            return "Mann–Whitney test, approximated by a t test on 3/π of the sample"
        return "t test, with the same SD in both arms"


@dataclass(frozen=True)
class Rates:
    """Two arms' chances of an outcome of 1."""

    control: float
    arm: float
    fisher: bool = False

    def power(self, n: float, alpha: float) -> float:
        if self.fisher and n <= MAX_EXACT_N:
            return fisher_power(self.control, self.arm, n=int(n), alpha=alpha)
        difference = max(abs(self.arm - self.control) - self.fisher / n, 0)
        pooled = (self.control + self.arm) / 2
        variance = self.control * (1 - self.control) + self.arm * (1 - self.arm)
        # Rates of 0 and 1 have no variance to divide by.
        null_sd, sd = (math.sqrt(max(v, 1e-30)) for v in (2 * pooled * (1 - pooled), variance))
        return float(normal_power_het(difference, n, alpha, std_null=null_sd, std_alternative=sd))

    def method(self, n: float) -> str:
        if not self.fisher:
            return "test of two rates, by the normal approximation"
        if n <= MAX_EXACT_N:
            return "Fisher's exact test, by enumeration"
        return (
            "Fisher's exact test, by the normal approximation with a continuity correction, "
            f"as enumeration stops at {MAX_EXACT_N:,} an arm"
        )


@dataclass(frozen=True)
class Finding:
    """The chance that a report claims an effect, which in small arms takes a second test."""

    effect: Means | Rates

    def power(self, n: float, alpha: float) -> float:
        if n >= SMALL_ARM:
            return self.effect.power(n, alpha)
        if isinstance(self.effect, Rates):
            # Between equal arms, the randomisation test of a rate is Fisher's.
            return replace(self.effect, fisher=True).power(n, alpha)
        # An exact p moves in steps. By simulation, needing both tests costs under a person an arm.
        step = Fraction(2, math.comb(2 * int(n), int(n)))
        level = float((math.ceil(Fraction(str(alpha)) / step) - 1) * step)
        return self.effect.power(n - 1, level) if level and n > MIN_N else 0.0

    def method(self, n: float) -> str:
        if n >= SMALL_ARM:
            return self.effect.method(n)
        if isinstance(self.effect, Rates):
            return replace(self.effect, fisher=True).method(n)
        return f"{self.effect.method(n)}, less an allowance for the randomisation test"


Effect = Means | Rates | Finding


def as_finding(effect: Effect) -> Effect:
    """Fisher's test is exact already, so a finding needs nothing more."""
    if isinstance(effect, Finding) or (isinstance(effect, Rates) and effect.fisher):
        return effect
    return Finding(effect)


def needed_n(effect: Effect, *, power: float, alpha: float) -> int | None:
    """Return the smallest n with this power, or None if even `MAX_N` falls short.

    Fisher's power is not monotone, so a slightly larger n may fall short again.
    """
    sizes = range(MIN_N, MAX_N + 1)
    if isinstance(effect, Rates) and effect.fisher:
        if exact := _needed_exactly(effect, power, alpha):
            return exact
        sizes = range(MAX_EXACT_N + 1, MAX_N + 1)
    index = bisect_left(sizes, True, key=lambda n: effect.power(n, alpha) >= power)
    return sizes[index] if index < len(sizes) else None


def unrounded_n(effect: Effect, *, power: float, alpha: float) -> float | None:
    """Return the fractional n that R reports. Fisher's test has none."""
    if isinstance(effect, Rates) and effect.fisher:
        return None
    return _crossing(lambda n: effect.power(n, alpha) - power, MIN_N, MAX_N)


def smallest_d(n: int, *, power: float, alpha: float, mann_whitney: bool = False) -> float | None:
    """Return the d that has this power, or None if none has."""
    return _crossing(lambda d: Means(d, mann_whitney).power(n, alpha) - power, 0, MAX_D)


def smallest_difference(
    effect: Callable[[float], Effect], largest: float, n: int, *, power: float, alpha: float
) -> float | None:
    """Return the difference, up to `largest`, whose `effect` has this power, or None."""
    return _crossing(lambda difference: effect(difference).power(n, alpha) - power, 0, largest)


def _crossing(surplus: Callable[[float], float], low: float, high: float) -> float | None:
    if not surplus(low) < 0 <= surplus(high):
        return None
    return float(optimize.brentq(surplus, low, high, xtol=1e-10))


def _needed_exactly(rates: Rates, power: float, alpha: float) -> int | None:
    def might_do(n: int) -> bool:
        return fisher_power(rates.control, rates.arm, n=n, alpha=alpha, randomised=True) >= power

    # Bisection could skip an early peak, so it only rules out the sizes that can't be enough.
    sizes = range(MIN_N, MAX_EXACT_N + 1)
    candidates = sizes[bisect_left(sizes, True, key=might_do) :]
    return next((n for n in candidates if rates.power(n, alpha) >= power), None)


def _ranks_can_differ(n: float, alpha: float) -> bool:
    """Tell whether arms that don't overlap at all would be significant."""
    z = (n**2 - 1) / 2 / math.sqrt(n**2 * (2 * n + 1) / 12)
    return bool(2 * stats.norm.sf(z) < alpha)

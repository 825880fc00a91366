"""The power of a finding, and the questions that `sim2human power` answers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from study.common.errors import UserError
from study.common.formatting import chance
from study.stats.hypothesis_tests import DEFAULT_TEST, TESTS
from study.stats.hypothesis_tests.base import HypothesisTest
from study.stats.hypothesis_tests.fisher import MAX_EXACT_N, ExactRates
from study.stats.power import DEFAULT_POWER, MAX_D, MAX_N, MIN_N, Effect, Rates, smallest_difference
from study.stats.small_samples import SMALL_ARM

MIN_ALPHA = 1e-12


@dataclass(frozen=True)
class Finding(Effect):
    """The chance that a report claims an effect, which in small arms takes a second test."""

    effect: Effect

    def power(self, n: float, alpha: float) -> float:
        if n >= SMALL_ARM:
            return self.effect.power(n, alpha)
        if isinstance(self.effect, Rates):
            # Between equal arms, the randomisation test of a rate is Fisher's.
            return ExactRates(self.effect.control, self.effect.arm).power(n, alpha)
        # An exact p moves in steps. By simulation, needing both tests costs under a person an arm.
        step = Fraction(2, math.comb(2 * int(n), int(n)))
        level = float((math.ceil(Fraction(str(alpha)) / step) - 1) * step)
        return self.effect.power(n - 1, level) if level and n > MIN_N else 0.0

    def method(self, n: float) -> str:
        if n >= SMALL_ARM:
            return self.effect.method(n)
        if isinstance(self.effect, Rates):
            return ExactRates(self.effect.control, self.effect.arm).method(n)
        return f"{self.effect.method(n)}, less an allowance for the randomisation test"


def as_finding(effect: Effect) -> Effect:
    """Fisher's test is exact already, so a finding needs nothing more."""
    return effect if isinstance(effect, ExactRates) else Finding(effect)


@dataclass(frozen=True)
class PowerAnswer:
    effect: Effect
    # The effect in words, and as d or as rates.
    subject: str
    d: float | None
    rates: tuple[float, float] | None
    n: int
    level: float
    # The power that n was chosen to reach. None where n was given.
    wanted: float | None

    def figures(self) -> dict[str, Any]:
        effect, wanted = self.effect, self.wanted
        return {
            "n_per_arm": self.n,
            "power": effect.power(self.n, self.level),
            "n_unrounded": effect.unrounded_n(power=wanted, alpha=self.level) if wanted else None,
            "d": self.d,
            "rates": self.rates,
            "alpha": self.level,
            "method": effect.method(self.n),
        }

    def summary(self) -> str:
        power = chance(self.effect.power(self.n, self.level), digits=1)
        return (
            f"With {self.n:,} in each arm, the power to detect {self.subject} is {power} "
            f"(two-sided, alpha = {self.level:.3g})."
        )

    def method(self) -> Iterator[str]:
        yield f"Method: {self.effect.method(self.n)}."
        if self.n < SMALL_ARM and (finding := as_finding(self.effect)) is not self.effect:
            yield (
                f"With under {SMALL_ARM} in an arm, a finding also needs the randomisation test, "
                f"which leaves a power of about {chance(finding.power(self.n, self.level))}."
            )

    def cautions(self) -> Iterator[str]:
        if type(self.effect) is Rates:
            yield (
                "The normal approximation usually overstates the power of Fisher's test. Add "
                "--test fisher for the exact figure."
            )
        if isinstance(self.effect, ExactRates) and self.wanted and self.n <= MAX_EXACT_N:
            yield (
                f"This is the smallest size that reaches {self.wanted:g}. Exact power rises in a "
                "sawtooth, so a slightly larger one may fall short again."
            )


def solve_power(
    *,
    d: float | None,
    rates: tuple[float, float] | None,
    n: int | None,
    wanted: float | None,
    alpha: float,
    comparisons: int,
    test: str | None,
) -> PowerAnswer:
    """Find whichever of the effect, the sample and the power is not given."""
    _check_question(d, rates, n, wanted)
    chosen, level = _chosen_test(test, rates), _level(alpha, comparisons)
    wanted = DEFAULT_POWER if wanted is None else wanted
    if n is None or (d is None and rates is None):
        _check_power(wanted, level)
    _check_sizes(d, rates, n)

    if rates is not None:
        effect, subject = chosen.rates(*rates), f"rates of {rates[0]:g} against {rates[1]:g}"
    elif d is not None:
        effect, subject = chosen.means(d), f"d = {d:g}"
    elif n and (d := smallest_difference(chosen.means, MAX_D, n, power=wanted, alpha=level)):
        effect, subject = chosen.means(d), f"d = {d:.3g}"
    else:
        raise UserError(f"With {n} in each arm, no effect has a power of {wanted:g}. Raise --n.")
    if (size := n or effect.needed_n(power=wanted, alpha=level)) is None:
        raise UserError(
            f"That effect needs more than {MAX_N:,} participants in each arm. Give a larger one."
        )
    return PowerAnswer(effect, subject, d, rates, size, level, None if n else wanted)


def _chosen_test(name: str | None, rates: tuple[float, float] | None) -> HypothesisTest:
    test = TESTS[name or DEFAULT_TEST]
    if test.binary_only and rates is None:
        raise UserError(
            f"{test.short_label} test compares rates. Give --rates A B, or leave out --test."
        )
    if name and not test.binary_only and rates is not None:
        raise UserError(f"--test {name} goes with --d. For rates, use --test fisher or no --test.")
    return test


def _check_question(
    d: float | None, rates: tuple[float, float] | None, n: int | None, wanted: float | None
) -> None:
    effects = (d is not None) + (rates is not None)
    if effects == 2:
        raise UserError("--d and --rates each give the effect. Use one of them.")
    if not effects and n is None:
        raise UserError(
            "Give an effect, such as --d 0.5 or --rates 0.43 0.63, or give --n for the smallest "
            "effect that a sample detects."
        )
    if effects and n is not None and wanted is not None:
        raise UserError(
            "--n and --power each decide the other. Give --n to find the power, or --power to "
            "find the sample."
        )


def _level(alpha: float, comparisons: int) -> float:
    if not MIN_ALPHA <= alpha < 1:
        raise UserError(
            f"--alpha is {alpha:g}. Give a number from {MIN_ALPHA:g} to below 1, such as 0.05 "
            "for 5%."
        )
    if not 1 <= comparisons <= 1_000_000:
        raise UserError("--comparisons counts the tests in a family. Give 1 to 1,000,000.")
    return alpha / comparisons


def _check_power(wanted: float, level: float) -> None:
    if not 0 < wanted < 1:
        raise UserError(
            f"--power is {wanted:g}. Give a number between 0 and 1, such as 0.8 for 80%."
        )
    if wanted <= level:
        raise UserError(
            f"A power of {wanted:g} is no more than alpha, {level:g}, which a test reaches with "
            "no effect at all. Raise --power, or lower --alpha."
        )


def _check_sizes(d: float | None, rates: tuple[float, float] | None, n: int | None) -> None:
    if d is not None and d < 0 and math.isfinite(d):
        raise UserError(f"--d is negative. The test is two-sided, so give its size: --d {-d:g}.")
    if d is not None and not 0 < d <= MAX_D:
        raise UserError(
            f"--d is {d:g}. Give the difference divided by the SD, above 0 and up to {MAX_D}, "
            "such as 0.5."
        )
    if outside := [rate for rate in rates or () if not 0 <= rate <= 1]:
        raise UserError(
            f"--rates has {outside[0]:g}. Give each rate from 0 to 1, such as 0.43 for 43%."
        )
    if rates and rates[0] == rates[1]:
        raise UserError(
            "The rates are equal, so there is no effect to detect. Give two that differ."
        )
    if n is not None and not MIN_N <= n <= MAX_N:
        raise UserError(f"--n counts the participants in each arm. Give {MIN_N} to {MAX_N:,}.")

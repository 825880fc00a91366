"""Fisher's exact test of two rates, with Newcombe's interval."""

from __future__ import annotations

import math
from bisect import bisect_left
from typing import TYPE_CHECKING

from study.stats.contrasts import Contrast
from study.stats.hypothesis_tests.base import HypothesisTest
from study.stats.power import MIN_N, Effect, Rates
from study.stats.summaries import CONFIDENCE

if TYPE_CHECKING:
    from study.stats.pairs import Pair

# Above this n, the power is approximated.
MAX_EXACT_N = 5_000
# Tables this unlikely are left out of the sum, which keeps it quick for large arms.
_NEGLIGIBLE = 1e-13


class Fisher(HypothesisTest):
    name = "fisher"
    label = "Fisher's exact test"
    short_label = "Fisher's"
    heading = "Fisher's exact test, with Newcombe's interval"
    estimates = "with the difference of rates and Newcombe's 95% interval"
    small_samples = "Fisher's test is already such a test."
    columns = ("Diff.", "95% CI", "p", "Holm p")
    binary_only = True
    allows_for_unseen = True

    def table_cell(self, contrast: Contrast) -> tuple[str, str]:
        return "Fisher's exact", "Newcombe's interval"

    def compare(self, pair: Pair) -> Contrast:
        import numpy as np
        from scipy import stats

        hits, n, control_hits, n_control = _counts(pair)
        low, high = self.interval(pair, pair.contrast(), CONFIDENCE)
        table = np.array([[hits, n - hits], [control_hits, n_control - control_hits]])
        p = stats.fisher_exact(table).pvalue
        estimate = hits / n - control_hits / n_control
        return pair.contrast(estimate=estimate, ci_low=low, ci_high=high, p=p)

    def randomisation_p(self, pair: Pair) -> float | None:
        # It is the exact randomisation test of a rate, whose variance follows from its mean.
        return self.compare(pair).p

    def interval(self, pair: Pair, contrast: Contrast, confidence: float) -> tuple[float, float]:
        from statsmodels.stats.proportion import confint_proportions_2indep

        low, high = confint_proportions_2indep(
            *_counts(pair), method="newcomb", compare="diff", alpha=1 - confidence
        )
        return float(low), float(high)

    def rates(self, control: float, arm: float) -> Effect:
        return ExactRates(control, arm)


def _counts(pair: Pair) -> tuple[int, int, int, int]:
    values, control_values = pair.cells
    return values.count(1), len(values), control_values.count(1), len(control_values)


class ExactRates(Rates):
    """Its power rises in a sawtooth, so a size just above the needed one may fall short again."""

    def power(self, n: float, alpha: float) -> float:
        if n <= MAX_EXACT_N:
            return fisher_power(self.control, self.arm, n=int(n), alpha=alpha)
        return self.normal_power(n, alpha, continuity_correction=1 / n)

    def method(self, n: float) -> str:
        if n <= MAX_EXACT_N:
            return "Fisher's exact test, by enumeration"
        return (
            "Fisher's exact test, by the normal approximation with a continuity correction, "
            f"as enumeration stops at {MAX_EXACT_N:,} an arm"
        )

    def needed_n(self, *, power: float, alpha: float, least: int = MIN_N) -> int | None:
        def might_do(n: int) -> bool:
            return fisher_power(self.control, self.arm, n=n, alpha=alpha, randomised=True) >= power

        # Bisection could skip an early peak, so it only rules out the sizes that can't be enough.
        sizes = range(least, MAX_EXACT_N + 1)
        for n in sizes[bisect_left(sizes, True, key=might_do) :]:
            if self.power(n, alpha) >= power:
                return n
        return super().needed_n(power=power, alpha=alpha, least=MAX_EXACT_N + 1)

    def unrounded_n(self, *, power: float, alpha: float) -> None:
        return None


def fisher_power(
    first: float, second: float, *, n: int, alpha: float, randomised: bool = False
) -> float:
    """Return the chance of a table with p < alpha, when the arms succeed at these two rates.

    The `randomised` test also rejects a share of the borderline tables, so as to spend all of
    alpha. Its power is never lower, and it never falls as n grows.
    """
    import numpy as np
    from scipy import stats

    rates = np.array([first, second])
    fewest = int(np.sum(stats.binom.ppf(_NEGLIGIBLE, n, rates)))
    most = int(2 * n - np.sum(stats.binom.ppf(_NEGLIGIBLE, n, 1 - rates)))
    # A row for each total of successes, and a column for each count in the arm that has fewer,
    # up to an even split. By Hoeffding's bound, any more lopsided split is significant.
    totals = np.arange(fewest, most + 1)[:, np.newaxis]
    rarity = -math.log(alpha) - math.log(_NEGLIGIBLE)
    reach = math.sqrt(min(n, most, 2 * n - fewest) * rarity / 2)
    fewer = totals // 2 - np.arange(math.ceil(reach), -1, -1)
    more = totals - fewer
    possible = (fewer >= 0) & (more <= n)
    fewer, more = fewer.clip(0, n), more.clip(0, n)

    counts = np.arange(n + 1)
    even = stats.binom.logpmf(counts, n, 0.5)
    log_null = even[fewer] + even[more] - stats.binom.logpmf(totals, 2 * n, 0.5)
    null = np.exp(np.where(possible, log_null, -np.inf))
    # Equal arms make the null distribution symmetrical, so p is twice the lower tail.
    tail = null.cumsum(axis=1)
    if randomised:
        kept = (tail - alpha / 2).clip(0, null) / null.clip(min=np.finfo(float).tiny)
    else:
        # Rounding must not make a p of exactly alpha significant.
        kept = 2 * tail >= alpha * (1 - 1e-9)

    one, other = (stats.binom.pmf(counts, n, rate) for rate in rates)
    chance = one[fewer] * other[more] + (fewer != more) * one[more] * other[fewer]
    return max(0.0, round(1 - float((chance * kept)[possible].sum()), 11))

"""The exact power of Fisher's two-sided test for two arms of equal size."""

import math

import numpy as np
from scipy import stats

# Tables this unlikely are left out of the sum, which keeps it quick for large arms.
_NEGLIGIBLE = 1e-13


def fisher_power(
    first: float, second: float, *, n: int, alpha: float, randomised: bool = False
) -> float:
    """Return the chance of a table with p < alpha, when the arms succeed at these two rates.

    The `randomised` test also rejects a share of the borderline tables, so as to spend all of
    alpha. Its power is never lower, and it never falls as n grows.
    """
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

"""The studentised randomisation test of two arms (Janssen, 1997).

Welch's t depends only on the sum and the sum of squares of one arm's values, so a reassignment is
kept as those two numbers. SciPy's `permutation_test` shuffles whole samples, can't use ties or
strata, and draws numbers that the export's R script could not repeat.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import special

from study.stats.arrays import Counts, Flags, Floats
from study.stats.contrasts import TIED

# The test is exact up to this many reassignments. Those that only swap tied values count as one.
MOST_ENUMERATED = 200_000
DRAWS, SEED = 9_999, 1


@dataclass(frozen=True)
class _Stratum:
    # Its distinct values in ascending order, but with the commonest last.
    levels: Floats
    counts: Counts
    # How many of its people are in the smaller arm.
    chosen: int


def randomisation_p(values: Floats, in_arm: Flags, strata: Counts | None = None) -> float:
    """Return the share of reassignments whose Welch t is at least as large in size as that seen.

    People swap arms only within a stratum. Each arm needs two values.
    """
    if not (width := np.ptp(values)):
        return 1.0
    values = _with_exact_ties((values - values.mean()) / width)
    smaller = in_arm if 2 * in_arm.sum() <= len(values) else ~in_arm
    strata = np.zeros(len(values), dtype=np.int64) if strata is None else strata
    groups = [_stratum(values[strata == one], smaller[strata == one]) for one in np.unique(strata)]
    n, n_other = int(smaller.sum()), int((~smaller).sum())

    def size_of_t(sums: Floats, squares: Floats) -> Floats:
        """Return |t| / √(1 + t²), which has the same order, and is 1 where t is infinite."""
        other_sums, other_squares = values.sum() - sums, (values**2).sum() - squares
        difference = sums / n - other_sums / n_other
        variance = (squares - sums**2 / n) / (n * (n - 1))
        variance += (other_squares - other_sums**2 / n_other) / (n_other * (n_other - 1))
        return np.asarray(np.abs(difference) / np.sqrt(difference**2 + variance.clip(min=0)))

    seen = size_of_t(values[smaller].sum(keepdims=True), (values[smaller] ** 2).sum(keepdims=True))
    if (every := _every_reassignment(groups)) is not None:
        sums, squares, log_ways = every
        ways = np.exp(log_ways - log_ways.max())
        return float(f"{ways[size_of_t(sums, squares) >= seen - TIED].sum() / ways.sum():.12g}")
    runif = runif_after_set_seed(SEED)
    drawn = sum((_drawn(one, runif) for one in groups), np.zeros((2, DRAWS)))
    # Counting the assignment that was seen keeps p valid (Phipson and Smyth, 2010).
    return (1 + int((size_of_t(*drawn) >= seen - TIED).sum())) / (1 + DRAWS)


def _with_exact_ties(values: Floats) -> Floats:
    ordered = np.sort(values)
    levels = ordered[np.diff(ordered, prepend=-np.inf) > TIED]
    return levels[np.searchsorted(levels, values, side="right") - 1]


def _stratum(values: Floats, smaller: Flags) -> _Stratum:
    levels, counts = np.unique(values, return_counts=True)
    order = np.argsort(np.arange(len(levels)) == counts.argmax(), kind="stable")
    return _Stratum(levels[order], counts[order], int(smaller.sum()))


def _every_reassignment(strata: Sequence[_Stratum]) -> Floats | None:
    """Return rows of sums, sums of squares and log multiplicities, or None if too many."""
    parts, room = [], MOST_ENUMERATED
    for stratum in strata:
        if (part := _every_choice(stratum, room)) is None:
            return None
        parts.append(part)
        room //= part.shape[1]
    every = parts[0]
    for part in parts[1:]:
        every = (every[:, :, None] + part[:, None, :]).reshape(3, -1)
    return every


def _every_choice(stratum: _Stratum, room: int) -> Floats | None:
    """Decide how many of each value the smaller arm takes, one value after another."""
    partial, wanted = np.zeros((3, 1)), np.array([stratum.chosen])
    complete, later = [], int(stratum.counts.sum())
    for level, count in zip(stratum.levels, stratum.counts, strict=True):
        later -= count
        least = np.maximum(wanted - later, 0)
        options = np.minimum(wanted, count) - least + 1
        if options.sum() > room:
            return None
        parent = np.repeat(np.arange(len(wanted)), options)
        taken = np.arange(len(parent)) - (options.cumsum() - options - least)[parent]
        takes = np.arange(taken.max() + 1)
        log_ways = -special.gammaln(takes + 1) - special.gammaln(count - takes + 1)
        gains = np.array([takes * level, takes * level**2, log_ways + special.gammaln(count + 1)])
        partial = partial.take(parent, axis=1) + gains.take(taken, axis=1)
        wanted = wanted[parent] - taken
        complete.append(partial.compress(wanted == 0, axis=1))
        room -= complete[-1].shape[1]
        partial, wanted = partial.compress(wanted > 0, axis=1), wanted[wanted > 0]
        if not len(wanted):
            break
    return np.hstack(complete)


def _drawn(stratum: _Stratum, runif: Callable[[int], Floats]) -> Floats:
    """Return the sums and sums of squares of random choices, by the quicker of two methods."""
    values, chosen = np.repeat(stratum.levels, stratum.counts), stratum.chosen
    uncommon = values[: -stratum.counts[-1]]
    if chosen**2 < len(uncommon):
        # Floyd's method takes a step for each person who is chosen.
        places = np.zeros((chosen, DRAWS), dtype=np.int64)
        for step, among in enumerate(range(len(values) - chosen + 1, len(values) + 1)):
            place = (runif(DRAWS) * among).astype(np.int64)
            places[step] = np.where((places[:step] == place).any(axis=0), among - 1, place)
        return np.array([values[places].sum(axis=0), (values[places] ** 2).sum(axis=0)])
    # Selection sampling takes a step for each uncommon value, and the commonest fills the rest.
    sums, squares, wanted = np.zeros(DRAWS), np.zeros(DRAWS), np.full(DRAWS, float(chosen))
    for step, value in enumerate(uncommon):
        taken = runif(DRAWS) * (len(values) - step) < wanted
        sums += taken * value
        squares += taken * value**2
        wanted -= taken
    return np.array([sums + wanted * values[-1], squares + wanted * values[-1] ** 2])


def runif_after_set_seed(seed: int) -> Callable[[int], Floats]:
    """Return R's `runif`, as it stands after `set.seed(seed)`, so that R can repeat our draws."""
    twister, key = np.random.MT19937(0), _scrambled(seed)
    twister.state = {"bit_generator": "MT19937", "state": {"key": key, "pos": 624}}
    return lambda count: np.maximum(twister.random_raw(count), 0.5) / 2**32


@cache
def _scrambled(seed: int) -> NDArray[np.uint32]:
    words = [seed]
    for _ in range(50 + 625):
        words.append((69069 * words[-1] + 1) % 2**32)
    return np.array(words[-624:], dtype=np.uint32)

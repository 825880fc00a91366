"""How like people's chats a simulator's are. The chat is the unit of every interval."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, mean

import numpy as np

from study.analysis.behaviour import behaviour
from study.analysis.bootstrap import Interval
from study.common.words import words_of
from study.fitting.controls import sentiment
from study.stats.arrays import Floats
from study.stats.summaries import CONFIDENCE, is_constant, summarise

# A turn's variance needs this many chats that reached it, and a growth rate this many turns.
MIN_CHATS, MIN_TURNS = 10, 3
REPLICATES = 1000


@dataclass(frozen=True)
class Chat:
    # The user's turns, of which there is at least one.
    texts: Sequence[str]
    outcome: float | None


MEANS: dict[str, Callable[[Chat], float | None]] = {
    "turns": lambda chat: len(chat.texts),
    "words_a_turn": lambda chat: fmean(len(words_of(text)) for text in chat.texts),
    "sentiment": lambda chat: fmean(map(sentiment, chat.texts)),
    "outcome": lambda chat: chat.outcome,
}


def mean_of(values: Sequence[float | None]) -> Interval | None:
    summary = summarise([value for value in values if value is not None])
    return None if summary.mean is None else Interval(summary.mean, summary.ci_low, summary.ci_high)


def paired_difference(
    values: Sequence[float | None], others: Sequence[float | None]
) -> Interval | None:
    """A paired t interval, over the chats that have both values."""
    import pingouin

    pairs = np.array([values, others], dtype=float)
    one, other = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if not (differences := (one - other).tolist()):
        return None
    if is_constant(differences):
        return Interval(mean(differences))
    pingouin.options["round.column.CI95"] = None
    # It also works out a Bayes factor, which overflows for a clear difference.
    with np.errstate(all="ignore"):
        low, high = pingouin.ttest(one, other, paired=True)["CI95"].iloc[0]
    return Interval(mean(differences), float(low), float(high))


def values_of(chats: Sequence[Chat | None], measure: str) -> list[float | None]:
    return [MEANS[measure](chat) if chat else None for chat in chats]


def diversity(groups: Mapping[str, Sequence[Chat]]) -> dict[str, float | None]:
    """The share of distinct word pairs, in samples of one size."""
    found = behaviour({name: [chat.texts for chat in chats] for name, chats in groups.items()})
    return {name: one.variety for name, one in found.items()}


def running_totals(chats: Sequence[Chat]) -> Floats:
    """By chat and turn, the words so far. A column that too few chats reached is left out."""
    lengths = sorted((len(chat.texts) for chat in chats), reverse=True)
    turns = lengths[MIN_CHATS - 1] if len(chats) >= MIN_CHATS else 0
    totals = np.full((len(chats), turns), np.nan)
    for row, chat in zip(totals, chats, strict=True):
        own = np.cumsum([len(words_of(text)) for text in chat.texts[:turns]])
        row[: len(own)] = own
    return totals


def variances(totals: Floats) -> Floats:
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(np.nanvar(totals, axis=0, ddof=1))


def variance_growth(totals: Floats) -> Interval | None:
    """The factor by which the variance grows with each turn, with a percentile interval."""
    if (growth := _growth(totals)) is None:
        return None
    draws = np.random.RandomState(0).randint(len(totals), size=(REPLICATES, len(totals)))
    replicates = [one for rows in draws if (one := _growth(totals[rows])) is not None]
    low, high = np.quantile(replicates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Interval(growth, float(low), float(high))


def _growth(totals: Floats) -> float | None:
    spread = variances(totals)
    if len(turns := np.flatnonzero(spread > 0)) < MIN_TURNS:
        return None
    return float(np.exp(np.polyfit(turns, np.log(spread[turns]), 1)[0]))

"""Measures of how varied a policy and its simulator are."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise
from statistics import fmean, variance


def distinct_ngrams(replies: Sequence[str], n: int) -> float | None:
    """The share of all the replies' n-grams of words that are different."""
    grams = [
        tuple(words[start : start + n])
        for words in map(_words, replies)
        for start in range(len(words) - n + 1)
    ]
    return len(set(grams)) / len(grams) if grams else None


def self_similarity(episodes: Sequence[Sequence[str]]) -> float | None:
    """The mean Jaccard overlap of word pairs between two episodes' replies."""
    # The ends of a reply count as words, so that a reply of one word has pairs too.
    pairs = [
        {pair for reply in replies for pair in pairwise(["", *_words(reply), ""])}
        for replies in episodes
        if replies
    ]
    overlaps = [len(one & other) / len(one | other) for one, other in combinations(pairs, 2)]
    return fmean(overlaps) if overlaps else None


def spread(replies: Sequence[str]) -> float | None:
    """One less the share of the commonest reply, whatever its case and punctuation."""
    if len(replies) < 2:
        return None
    return 1 - max(Counter(tuple(_words(reply)) for reply in replies).values()) / len(replies)


def variance_split(scenarios: Sequence[Sequence[Sequence[float]]]) -> tuple[float, float] | None:
    """Return the reward variance within a scenario that is the agent's, and the simulator's.

    Rewards are given by scenario, then by the agent's seed, and then by the simulator's. These
    are the components of a one-way random-effects model, pooled over the scenarios.
    """
    between, within = [], []
    for by_agent in scenarios:
        if len(cells := [cell for cell in by_agent if len(cell) > 1]) > 1:
            within.append(fmean(map(variance, cells)))
            # The agent's means differ partly because each has only a few of the simulator's draws.
            noise = fmean(variance(cell) / len(cell) for cell in cells)
            between.append(variance(map(fmean, cells)) - noise)
    return (max(0.0, fmean(between)), fmean(within)) if within else None


def _words(text: str) -> list[str]:
    return re.findall(r"\w+(?:['’]\w+)*", text.casefold())

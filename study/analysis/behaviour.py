"""How users write, be they people or simulators."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np
from scipy import special

from study.common.words import words_of
from study.stats.summaries import Summary, summarise

MOST_PAIRS = 1000

Chat = Sequence[str]


@dataclass(frozen=True)
class Behaviour:
    # The chat is the unit of both.
    messages: Summary
    words: Summary
    # The expected share of distinct word pairs in a random sample of `pairs` of them.
    variety: float | None
    pairs: int
    # The chance that two chats open with the very same words.
    same_opening: float | None


def behaviour(groups: Mapping[str, Sequence[Chat]]) -> dict[str, Behaviour]:
    """A chat is its user's messages. A longer text repeats more, so all get one sample size."""
    split = {
        name: [[words_of(message) for message in chat] for chat in chats]
        for name, chats in groups.items()
    }
    pairs = {
        name: Counter(pair for chat in chats for words in chat for pair in pairwise(words))
        for name, chats in split.items()
    }
    size = min([MOST_PAIRS, *(one.total() for one in pairs.values() if one)])
    return {
        name: Behaviour(
            messages=summarise([len(chat) for chat in chats], minimum=0),
            words=summarise([fmean(map(len, chat)) for chat in chats if chat], minimum=0),
            variety=_rarefied(pairs[name], size) / size if pairs[name] else None,
            pairs=size,
            same_opening=_collisions(Counter(tuple(chat[0]) for chat in chats if chat)),
        )
        for name, chats in split.items()
    }


def _rarefied(counts: Counter[tuple[str, str]], size: int) -> float:
    """Hurlbert's expected number of kinds among `size` drawn without replacement."""
    total = counts.total()
    others = total - np.array(list(counts.values()))
    avoidable = others[others >= size]
    chances = special.gammaln(avoidable + 1) - special.gammaln(avoidable - size + 1)
    chances -= special.gammaln(total + 1) - special.gammaln(total - size + 1)
    return float(len(counts) - np.exp(chances).sum())


def _collisions(counts: Counter[tuple[str, ...]]) -> float | None:
    total = counts.total()
    return sum(n * (n - 1) for n in counts.values()) / (total * (total - 1)) if total > 1 else None

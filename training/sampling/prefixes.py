"""Keeps recent sequences' caches, so that a dialogue's next turn computes only what is new."""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter

from torch import Tensor

MAX_SEQUENCES = 1024

_tokens = attrgetter("tokens")


@dataclass(frozen=True, eq=False)
class KeyValues:
    tokens: list[int]
    # For each layer, keys and values as [2, heads, tokens, width].
    layers: list[Tensor]

    @property
    def size(self) -> int:
        return sum(layer.nbytes for layer in self.layers)


class PrefixCache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._bytes = max_bytes, 0
        # Sorted, with none a prefix of another, so the best match is beside a sequence's place.
        self._sorted: defaultdict[str, list[KeyValues]] = defaultdict(list)
        self._oldest_first: dict[KeyValues, str] = {}

    def nearest(self, adapter: str, tokens: list[int]) -> list[KeyValues]:
        kept = self._sorted[adapter]
        place = bisect_left(kept, tokens, key=_tokens)
        return kept[max(place - 1, 0) : place + 1]

    def keep(self, adapter: str, cache: KeyValues) -> None:
        for old in self.nearest(adapter, cache.tokens):
            if old.tokens == cache.tokens[: len(old.tokens)]:
                self._drop(old)
            elif cache.tokens == old.tokens[: len(cache.tokens)]:
                return
        kept = self._sorted[adapter]
        kept.insert(bisect_left(kept, cache.tokens, key=_tokens), cache)
        self._oldest_first[cache] = adapter
        self._bytes += cache.size
        while len(self._oldest_first) > MAX_SEQUENCES or self._bytes > self._max_bytes:
            self._drop(next(iter(self._oldest_first)))

    def clear(self) -> None:
        self._sorted.clear()
        self._oldest_first.clear()
        self._bytes = 0

    def _drop(self, cache: KeyValues) -> None:
        self._sorted[self._oldest_first.pop(cache)].remove(cache)
        self._bytes -= cache.size

"""Keeps recent sequences' caches, so that a dialogue's next turn computes only what is new."""

import os
from collections.abc import Sequence

from training.attention import KeyValues

# Dialogues take turns, so a cache too small for all of them recomputes every one each time.
MAX_BYTES = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 8
MAX_SEQUENCES = 512


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


class PrefixCache:
    def __init__(self) -> None:
        self._kept: list[tuple[str, KeyValues, int]] = []

    def longest(self, adapter: str, tokens: list[int], live: Sequence[KeyValues]) -> KeyValues:
        caches = [*live, *(cache for name, cache, _ in self._kept if name == adapter)]
        best = max(caches, key=lambda one: shared_length(one.tokens, tokens), default=KeyValues())
        return best.prefix(shared_length(best.tokens, tokens))

    def keep(self, adapter: str, cache: KeyValues) -> None:
        self._kept = [
            (name, old, size)
            for name, old, size in self._kept
            if name != adapter or old.tokens != cache.tokens[: len(old.tokens)]
        ]
        self._kept.append((adapter, cache, cache.size))
        while len(self._kept) > MAX_SEQUENCES or sum(size for *_, size in self._kept) > MAX_BYTES:
            del self._kept[0]

    def clear(self) -> None:
        """Must be called when an adapter's weights change."""
        self._kept = []

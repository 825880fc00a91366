"""The keys and values of running sequences, and of finished ones that may be continued."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from training.model.attention import as_bias, masked_attention, within

# Room is added for this many tokens, and this many sequences, at a time.
TOKEN_STEP, SLOT_STEP = 128, 8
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
    """Keeps finished sequences, so that a dialogue's next turn computes only what is new."""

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


class Slots:
    """Running sequences side by side, so that one call attends for all.

    Whatever no sequence holds is zero, since a mask can't hide a stale NaN.
    """

    def __init__(self, model: Any, max_bytes: int) -> None:
        config = model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads
        self._none = torch.zeros(2, 0, heads, 0, width, dtype=model.dtype, device=model.device)
        # For each layer, [keys and values, slots, heads, tokens, width].
        self.layers = [self._none] * config.num_hidden_layers
        token_bytes = len(self.layers) * 2 * heads * width * self._none.element_size()
        self._max_tokens: int = max_bytes // token_bytes

    def fit(self, count: int, length: int) -> bool:
        return count * _round_up(length, TOKEN_STEP) <= self._max_tokens

    def reserve(self, count: int, length: int) -> None:
        """Make room, keeping the first `length` tokens of the first `count` slots."""
        _, slots, heads, capacity, width = self.layers[0].shape
        if count <= slots and length <= capacity:
            return
        size = max(slots, _round_up(count, SLOT_STEP) if count > 1 else 1), max(capacity, length)
        if not self.fit(*size):
            size = count, length
        shape = 2, size[0], heads, _round_up(size[1], TOKEN_STEP), width
        kept = slice(None), slice(min(count, slots)), slice(None), slice(min(length, capacity))
        for index, old in enumerate(self.layers):
            self.layers[index] = old.new_zeros(shape)
            self.layers[index][kept] = old[kept]

    def read(self, slot: int, length: int) -> list[Tensor]:
        return [layer[:, slot, :, :length] for layer in self.layers]

    def write(self, slot: int, layers: Sequence[Tensor], length: int) -> None:
        for own, given in zip(self.read(slot, length), layers, strict=True):
            own.copy_(given[:, :, :length])

    def erase(self, slot: int, start: int, stop: int) -> None:
        for layer in self.layers:
            layer[:, slot, :, start:stop].zero_()

    def free(self) -> None:
        self.layers = [self._none] * len(self.layers)


@dataclass(frozen=True)
class Extension:
    """The tokens from `start` to `stop` of a slot's sequence, which are at `row` in the batch."""

    slot: int
    start: int
    stop: int
    row: int


class Extensions:
    """The layout of a step, in which each sequence adds some tokens to its slot."""

    def __init__(self, slots: Slots, extensions: Sequence[Extension]) -> None:
        self._slots = slots
        self._device = device = slots.layers[0].device
        places = [(one.slot, at) for one in extensions for at in range(one.start, one.stop)]
        self._token_slots, self._positions = torch.tensor(places, device=device).T

        # The shared call reads every slot as far as its longest, so an outlier goes by itself.
        limit = 2 * median(one.stop for one in extensions) + TOKEN_STEP
        shared = {one.slot: one for one in extensions if one.start + 1 == one.stop <= limit}
        self._alone = [one for one in extensions if one.slot not in shared]
        self._shared = range(min(shared, default=0), max(shared, default=-1) + 1)
        self._longest = max((one.stop for one in shared.values()), default=0)
        # A slot in between gets a query too, whose answer is not used.
        rows = [shared.get(slot, shared[self._shared.start]).row for slot in self._shared]
        self._shared_rows = torch.tensor(rows, dtype=torch.long, device=device)
        sources = [min(max(slot - self._shared.start, 0), len(rows) - 1) for slot, _ in places]
        self._sources = torch.tensor(sources, device=device)
        self._masks: dict[int | None, list[Tensor]] = {}

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
    ) -> Tensor:
        stored = self._slots.layers[layer]
        stored[:, self._token_slots, :, self._positions] = torch.cat([key, value]).permute(
            2, 0, 1, 3
        )
        if window not in self._masks:
            self._masks[window] = self._make_masks(window, query.dtype)
        shared_mask, *masks = self._masks[window]
        _, heads, tokens, width = query.shape
        if self._shared:
            keys, values = stored[:, self._shared.start : self._shared.stop, :, : self._longest]
            # Heads that share keys become rows of one product, so the keys are read once.
            queries = query[0].transpose(0, 1).index_select(0, self._shared_rows)
            queries = queries.view(len(keys), keys.shape[1], -1, width)
            answers = scaled_dot_product_attention(queries, keys, values, shared_mask, scale=scale)
            output = answers.reshape(-1, heads, width).index_select(0, self._sources)
        else:
            output = query.new_empty(tokens, heads, width)
        for one, mask in zip(self._alone, masks, strict=True):
            rows = slice(one.row, one.row + one.stop - one.start)
            keys, values = stored[:, one.slot : one.slot + 1, :, : one.stop]
            answers = masked_attention(query[:, :, rows], keys, values, mask, scale)
            output[rows] = answers[0].transpose(0, 1)
        return output[None]

    def _make_masks(self, window: int | None, dtype: torch.dtype) -> list[Tensor]:
        def mask(queries: Tensor, length: int) -> Tensor:
            return as_bias(
                within(window, queries, torch.arange(length, device=self._device)), dtype
            )

        shared = mask(self._positions[self._shared_rows], self._longest)[:, None, None]
        alone = (
            mask(torch.arange(one.start, one.stop, device=self._device), one.stop)
            for one in self._alone
        )
        return [shared, *alone]


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step

"""The keys and values of running sequences, and of finished ones that may be continued."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from statistics import median
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from training.model.attention import as_bias, masked_attention, within

PAGE = 64
MAX_SEQUENCES = 1024

_tokens = attrgetter("tokens")


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE)


@dataclass(frozen=True, eq=False)
class Prefix:
    tokens: list[int]
    pages: list[int]


class PrefixCache:
    """Keeps finished sequences, so that a dialogue's next turn computes only what is new."""

    def __init__(self) -> None:
        # Sorted, with none a prefix of another, so the best match is beside a sequence's place.
        self._sorted: defaultdict[str, list[Prefix]] = defaultdict(list)
        self._oldest_first: dict[Prefix, str] = {}

    def __iter__(self) -> Iterator[Prefix]:
        return iter(self._oldest_first)

    def nearest(self, adapter: str, tokens: list[int]) -> list[Prefix]:
        kept = self._sorted[adapter]
        place = bisect_left(kept, tokens, key=_tokens)
        return kept[max(place - 1, 0) : place + 1]

    def keep(self, adapter: str, prefix: Prefix) -> None:
        for old in self.nearest(adapter, prefix.tokens):
            if old.tokens == prefix.tokens[: len(old.tokens)]:
                self.drop(old)
            elif prefix.tokens == old.tokens[: len(prefix.tokens)]:
                return
        kept = self._sorted[adapter]
        kept.insert(bisect_left(kept, prefix.tokens, key=_tokens), prefix)
        self._oldest_first[prefix] = adapter
        if len(self._oldest_first) > MAX_SEQUENCES:
            self.drop(next(iter(self)))

    def drop(self, prefix: Prefix) -> None:
        self._sorted[self._oldest_first.pop(prefix)].remove(prefix)


class Pages:
    """Room for keys and values, PAGE tokens at a time. Sequences share the pages that are full."""

    def __init__(self, model: Any, max_bytes: int) -> None:
        config = model.config
        heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
        width = getattr(config, "head_dim", 0) or config.hidden_size // config.num_attention_heads
        # Scores take the keys' number type, and 16 bits are too few for them.
        keys = torch.empty(0, heads, width, PAGE, device=model.device)
        values = torch.empty(0, heads, PAGE, width, device=model.device, dtype=model.dtype)
        self.layers = [(keys, values)] * config.num_hidden_layers
        number_bytes = keys.element_size() + values.element_size()
        self.limit: int = max_bytes // (len(self.layers) * heads * width * PAGE * number_bytes)
        self.prefixes = PrefixCache()
        self._free: list[int] = []

    def new(self, running: Iterable[list[int]]) -> int:
        """Return a page that no running sequence has. The oldest prefixes make way if need be."""
        if not self._free:
            held = set().union(*running)
            while not (free := self._unused(held)):
                size, oldest = len(self.layers[0][0]), next(iter(self.prefixes), None)
                if size >= self.limit and oldest:
                    self.prefixes.drop(oldest)
                else:
                    self._grow(max(size + 1, min(size * 3 // 2 + 8, self.limit)))
            self._free = free
        return self._free.pop()

    def copy(self, source: int, target: int) -> None:
        for keys, values in self.layers:
            keys[target], values[target] = keys[source], values[source]

    def _unused(self, held: set[int]) -> list[int]:
        every = set(range(len(self.layers[0][0])))
        return [*every.difference(held, *(one.pages for one in self.prefixes))]

    def _grow(self, size: int) -> None:
        def larger(old: Tensor) -> Tensor:
            new = old.new_empty(size, *old.shape[1:])
            new[: len(old)] = old
            return new

        for index, (keys, values) in enumerate(self.layers):
            self.layers[index] = larger(keys), larger(values)


@dataclass(frozen=True)
class Extension:
    """The tokens from `start` to `stop` of a sequence, which are at `row` in the batch."""

    pages: list[int]
    start: int
    stop: int
    row: int


class Extensions:
    """The layout of a step, in which each sequence adds some tokens to its pages."""

    def __init__(self, pages: Pages, extensions: Sequence[Extension]) -> None:
        self._layers, self._extensions = pages.layers, extensions
        places = [
            (one.pages[at // PAGE], at % PAGE)
            for one in extensions
            for at in range(one.start, one.stop)
        ]
        self._pages, self._offsets = torch.tensor(places, device=pages.layers[0][0].device).T
        self._readers: dict[int | None, list[_NextTokens | _Prompt]] = {}

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
    ) -> Tensor:
        keys, values = self._layers[layer]
        keys[self._pages, :, :, self._offsets] = key[0].transpose(0, 1).float()
        values[self._pages, :, self._offsets] = value[0].transpose(0, 1)
        queries = query[0].transpose(0, 1)
        if window not in self._readers:
            self._readers[window] = self._make_readers(queries.shape[1], values, window)
        readers = self._readers[window]
        if len(readers) == 1:
            return readers[0].attend(queries, keys, values, scale)[None]
        output = queries.new_empty(queries.shape)
        for reader in readers:
            output[reader.rows] = reader.attend(queries[reader.rows], keys, values, scale)
        return output[None]

    def _make_readers(
        self, heads: int, values: Tensor, window: int | None
    ) -> "list[_NextTokens | _Prompt]":
        # Those that go together all take as long as their longest, so an outlier goes by itself.
        limit = 2 * (median(one.stop for one in self._extensions) + PAGE)
        together: list[Extension] = []
        readers: list[_NextTokens | _Prompt] = []
        for one in self._extensions:
            if one.start + 1 == one.stop <= limit:
                together.append(one)
            else:
                readers.append(_Prompt(one, values, window))
        return [*readers, _NextTokens(together, heads, values, window)] if together else readers


class _NextTokens:
    """Attention for one new token of each of many sequences, straight from their pages.

    Both of its products are weighted sums of scattered rows, which `embedding_bag` computes.
    On a CPU, torch's own attention takes twice as long for so few queries.
    """

    def __init__(
        self, extensions: Sequence[Extension], heads: int, values: Tensor, window: int | None
    ) -> None:
        (_, key_heads, _, width), device = values.shape, values.device
        longest = max(one.stop for one in extensions)
        count = pages_for(longest)
        tables = [(one.pages * count)[:count] for one in extensions]
        self.rows, last = torch.tensor([(one.row, one.start) for one in extensions]).to(device).T

        def up_to(number: int) -> Tensor:
            return torch.arange(number, dtype=torch.int32, device=device)

        # By sequence, head and page.
        blocks = torch.tensor(tables, dtype=torch.int32, device=device)[:, None] * key_heads
        blocks = (blocks + up_to(heads)[:, None] // (heads // key_heads))[..., None]
        self._keys = (blocks * width + up_to(width)).view(-1, width)
        self._hidden = ~within(window, last, up_to(longest))[:, None]
        # A weight of zero can't hide a stale NaN, so a sequence's first value stands in.
        places = (blocks * PAGE + up_to(PAGE)).flatten(2)[..., :longest]
        self._values = torch.where(self._hidden, places[..., :1], places).view(-1, longest)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        count, heads, width = queries.shape
        scaled = (queries.float() * scale).reshape(-1, 1, width)
        for_each_page = scaled.expand(-1, len(self._keys) // len(scaled), -1)
        scores = _sum_rows(keys.view(-1, PAGE), self._keys, for_each_page).view(count, heads, -1)
        scores = torch.where(self._hidden, -torch.inf, scores[..., : self._values.shape[1]])
        weights = scores.softmax(2).to(values.dtype)
        return _sum_rows(values.view(-1, width), self._values, weights).view(count, heads, width)


def _sum_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    return embedding_bag(rows, table, mode="sum", per_sample_weights=weights.reshape(rows.shape))


class _Prompt:
    """Attention for any number of one sequence's tokens, from a copy of its pages."""

    def __init__(self, one: Extension, values: Tensor, window: int | None) -> None:
        self.rows, self._length = slice(one.row, one.row + one.stop - one.start), one.stop
        self._pages = torch.tensor(one.pages[: pages_for(one.stop)], device=values.device)
        positions = torch.arange(one.stop, device=values.device)
        self._mask = as_bias(within(window, positions[one.start :], positions), values.dtype)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        own = keys.index_select(0, self._pages).to(values.dtype).mT, values[self._pages]
        key, value = (one.transpose(0, 1).contiguous().flatten(1, 2)[None] for one in own)
        answers = masked_attention(
            queries.transpose(0, 1)[None],
            key[:, :, : self._length],
            value[:, :, : self._length],
            self._mask,
            scale,
        )
        return answers[0].transpose(0, 1)

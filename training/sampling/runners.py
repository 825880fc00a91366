"""The two ways to take a step: all requests in one packed pass, or each by itself."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any, Protocol

import torch
from torch import Tensor

from training.model.backbone import Backbone
from training.model.hardware import memory_bytes
from training.model.tokens import shared_length
from training.sampling.prefixes import KeyValues, PrefixCache
from training.sampling.slots import Extension, Extensions, Slots

# Bounds the pause that a long prompt causes in the replies that are streaming.
MAX_TOKENS_A_STEP = 256
WORTH_WAITING_TOKENS = 16
# Of the device's memory, for running sequences, and as much again for finished ones.
MEMORY_SHARE = 1 / 8


@dataclass(eq=False)
class Reader:
    """One request's view of the model: it wants the logits that follow `wanted`."""

    adapter: str
    wanted: list[int]
    computed: list[int] = field(default_factory=list)


class Runner(Protocol):
    def step(self, readers: Sequence[Reader]) -> tuple[list[Reader], Tensor]:
        """Return the readers whose logits are ready, and those logits."""
        ...

    def keep_only(self, readers: Sequence[Reader]) -> None: ...

    def clear(self) -> None:
        """Forget all that has been computed."""
        ...


class PackedRunner:
    def __init__(self, backbone: Backbone) -> None:
        self._passes = backbone.passes
        max_bytes = int(MEMORY_SHARE * memory_bytes(backbone.device))
        self._prefixes = PrefixCache(max_bytes)
        self._slots = Slots(backbone.model, max_bytes)
        # Who holds each slot.
        self._seated: list[Reader | None] = []

    def step(self, readers: Sequence[Reader]) -> tuple[list[Reader], Tensor]:
        # Those who don't fit wait for their elders, with what they had in the prefix cache.
        count, longest = 0, 0
        for reader in readers:
            if count and not self._slots.fit(count + 1, max(longest, len(reader.wanted))):
                break
            count, longest = count + 1, max(longest, len(reader.wanted))
        self.keep_only(readers[:count])
        stops = self._schedule(readers[:count])

        tokens: list[int] = []
        positions: list[int] = []
        adapters: list[str] = []
        extensions: list[Extension] = []
        ready: dict[Reader, int] = {}
        for reader in sorted(stops, key=lambda one: one.adapter):
            start, stop = len(reader.computed), stops[reader]
            extensions.append(Extension(self._seated.index(reader), start, stop, len(tokens)))
            tokens += reader.wanted[start:stop]
            positions += range(start, stop)
            adapters += [reader.adapter] * (stop - start)
            reader.computed = reader.wanted[:stop]
            if stop == len(reader.wanted):
                ready[reader] = len(tokens) - 1
        layout = Extensions(self._slots, extensions)
        hidden = self._passes.hidden(
            tokens, positions=positions, adapters=adapters, layout=layout, rows=[*ready.values()]
        )
        if not ready:
            return [], hidden
        return list(ready), self._passes.logits(hidden, [reader.adapter for reader in ready])

    def keep_only(self, readers: Sequence[Reader]) -> None:
        staying = set(readers)
        for slot, reader in enumerate(self._seated):
            if reader and reader not in staying:
                layers = [layer.clone() for layer in self._slots.read(slot, len(reader.computed))]
                self._prefixes.keep(reader.adapter, KeyValues(reader.computed, layers))
                self._slots.erase(slot, 0, len(reader.computed))
                self._seated[slot] = None
        if not readers:
            self._seated = []
            self._slots.free()

    def clear(self) -> None:
        self._seated = []
        self._slots.free()
        self._prefixes.clear()

    def _schedule(self, readers: Sequence[Reader]) -> dict[Reader, int]:
        """Seat the readers that start now, and say how far each seated one will get."""
        stops: dict[Reader, int] = {}
        arrivals: dict[Reader, Reader | KeyValues | None] = {}
        budget = MAX_TOKENS_A_STEP
        started = [reader for reader in self._seated if reader]
        for reader in readers:
            # The last token is always computed, since its logits are what is wanted.
            reusable = reader.wanted[:-1]
            if reader not in started:
                if budget <= 0:
                    continue
                peers = [other for other in started if other.adapter == reader.adapter]
                length, source = self._best_source(reader.adapter, reusable, peers, arrivals)
                soon = max((shared_length(other.wanted, reusable) for other in peers), default=0)
                if soon > length + WORTH_WAITING_TOKENS:
                    continue
                reader.computed, arrivals[reader] = reusable[:length], source
                started.append(reader)
            elif reader.computed != reusable:
                length = shared_length(reader.computed, reusable)
                if length < len(reader.computed):
                    self._slots.erase(self._seated.index(reader), length, len(reader.computed))
                    reader.computed = reusable[:length]
            stops[reader] = min(len(reader.wanted), len(reader.computed) + max(budget, 1))
            budget -= stops[reader] - len(reader.computed)
        self._seat(arrivals, len(stops), max(len(reader.wanted) for reader in stops))
        return stops

    def _best_source(
        self, adapter: str, tokens: list[int], peers: Sequence[Reader], unseated: Container[Reader]
    ) -> tuple[int, Reader | KeyValues | None]:
        offers: list[tuple[int, Reader | KeyValues | None]] = [(0, None)]
        for kept in self._prefixes.nearest(adapter, tokens):
            offers.append((shared_length(kept.tokens, tokens), kept))
        for peer in peers:
            if peer not in unseated:
                offers.append((shared_length(peer.computed, tokens), peer))
        return max(offers, key=lambda offer: offer[0])

    def _seat(
        self, arrivals: dict[Reader, Reader | KeyValues | None], count: int, length: int
    ) -> None:
        """Fill the first `count` slots, so that attention reads no empty one."""
        slots, seated = self._slots, self._seated
        for slot, reader in enumerate(seated[count:], count):
            if reader:
                hole, held = seated.index(None), len(reader.computed)
                slots.write(hole, slots.read(slot, held), held)
                slots.erase(slot, 0, held)
                seated[hole] = reader
        self._seated = seated = seated[:count] + [None] * (count - len(seated))
        slots.reserve(count, length)
        for reader, source in arrivals.items():
            hole, held = seated.index(None), len(reader.computed)
            seated[hole] = reader
            if isinstance(source, Reader):
                slots.write(hole, slots.read(seated.index(source), held), held)
            elif source:
                slots.write(hole, source.layers, held)


class PlainRunner:
    """For any model: one pass a request, with the model's own cache while a reply grows."""

    def __init__(self, backbone: Backbone) -> None:
        self._passes = backbone.passes
        self._caches: dict[Reader, dict[str, Any]] = {}
        taken = signature(backbone.model.forward).parameters
        self._takes_cache = "cache" in taken
        self._last_only: dict[str, Any] = {"logits_to_keep": 1} if "logits_to_keep" in taken else {}

    def step(self, readers: Sequence[Reader]) -> tuple[list[Reader], Tensor]:
        self.keep_only(readers)
        return list(readers), torch.stack([self._logits(reader) for reader in readers])

    def keep_only(self, readers: Sequence[Reader]) -> None:
        self._caches = {one: self._caches[one] for one in readers if one in self._caches}

    def clear(self) -> None:
        self._caches = {}

    def _logits(self, reader: Reader) -> Tensor:
        # A recurrent state can't be rewound, and some can only take one token at a time.
        cache = self._caches.get(reader, {}) if reader.computed == reader.wanted[:-1] else {}
        tokens = reader.wanted[-1:] if cache else reader.wanted
        output = self._passes.plain(
            tokens, reader.adapter, use_cache=True, **self._last_only, **cache
        )
        names = ("past_key_values", "cache_params")
        self._caches[reader] = {
            "cache" if self._takes_cache else name: output[name] for name in names if name in output
        }
        reader.computed = reader.wanted[:]
        logits: Tensor = output.logits[0, -1].float()
        return logits

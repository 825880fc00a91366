"""The two ways to take a step: all requests in one packed pass, or each by itself."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

import torch
from torch import Tensor

from training.model.backbone import Backbone
from training.model.hardware import memory_bytes
from training.model.tokens import shared_length
from training.sampling.kv_cache import Extension, Extensions, KeyValues, PrefixCache, Slots

# Bounds the pause that a long prompt causes in the replies that are streaming.
MAX_TOKENS_A_STEP = 256
WORTH_WAITING_TOKENS = 16
# Of the device's memory, for running sequences, and as much again for finished ones.
MEMORY_SHARE = 1 / 8


@dataclass(eq=False)
class Request:
    """A request's tokens. It wants the logits that follow `wanted`."""

    adapter: str
    wanted: list[int]
    computed: list[int] = field(default_factory=list)


class PackedRunner:
    def __init__(self, backbone: Backbone) -> None:
        self._passes = backbone.passes
        max_bytes = int(MEMORY_SHARE * memory_bytes(backbone.device))
        self._prefixes = PrefixCache(max_bytes)
        self._slots = Slots(backbone.model, max_bytes)
        # The request that holds each slot.
        self._owners: list[Request | None] = []

    def step(self, requests: Sequence[Request]) -> tuple[list[Request], Tensor]:
        """Return the requests whose logits are ready, and those logits."""
        # Those that don't fit wait for earlier ones, and keep their work in the prefix cache.
        count, longest = 0, 0
        for request in requests:
            if count and not self._slots.fit(count + 1, max(longest, len(request.wanted))):
                break
            count, longest = count + 1, max(longest, len(request.wanted))
        self.keep_only(requests[:count])
        stops = self._schedule(requests[:count])

        tokens: list[int] = []
        positions: list[int] = []
        adapters: list[str] = []
        extensions: list[Extension] = []
        ready: dict[Request, int] = {}
        for request in sorted(stops, key=lambda one: one.adapter):
            start, stop = len(request.computed), stops[request]
            extensions.append(Extension(self._owners.index(request), start, stop, len(tokens)))
            tokens += request.wanted[start:stop]
            positions += range(start, stop)
            adapters += [request.adapter] * (stop - start)
            request.computed = request.wanted[:stop]
            if stop == len(request.wanted):
                ready[request] = len(tokens) - 1
        layout = Extensions(self._slots, extensions)
        hidden = self._passes.hidden(
            tokens, positions=positions, adapters=adapters, layout=layout, rows=[*ready.values()]
        )
        if not ready:
            return [], hidden
        return list(ready), self._passes.logits(hidden, [request.adapter for request in ready])

    def keep_only(self, requests: Sequence[Request]) -> None:
        staying = set(requests)
        for slot, request in enumerate(self._owners):
            if request and request not in staying:
                layers = [layer.clone() for layer in self._slots.read(slot, len(request.computed))]
                self._prefixes.keep(request.adapter, KeyValues(request.computed, layers))
                self._slots.erase(slot, 0, len(request.computed))
                self._owners[slot] = None
        if not requests:
            self._owners = []
            self._slots.free()

    def clear(self) -> None:
        self._owners = []
        self._slots.free()
        self._prefixes.clear()

    def _schedule(self, requests: Sequence[Request]) -> dict[Request, int]:
        """Give slots to the requests that start now, and say how far each with a slot will get."""
        stops: dict[Request, int] = {}
        arrivals: dict[Request, Request | KeyValues | None] = {}
        budget = MAX_TOKENS_A_STEP
        started = [request for request in self._owners if request]
        for request in requests:
            # The last token is always computed, since its logits are what is wanted.
            reusable = request.wanted[:-1]
            if request not in started:
                if budget <= 0:
                    continue
                peers = [other for other in started if other.adapter == request.adapter]
                length, source = self._best_source(request.adapter, reusable, peers, arrivals)
                soon = max((shared_length(other.wanted, reusable) for other in peers), default=0)
                if soon > length + WORTH_WAITING_TOKENS:
                    continue
                request.computed, arrivals[request] = reusable[:length], source
                started.append(request)
            elif request.computed != reusable:
                length = shared_length(request.computed, reusable)
                if length < len(request.computed):
                    self._slots.erase(self._owners.index(request), length, len(request.computed))
                    request.computed = reusable[:length]
            stops[request] = min(len(request.wanted), len(request.computed) + max(budget, 1))
            budget -= stops[request] - len(request.computed)
        self._assign_slots(arrivals, len(stops), max(len(request.wanted) for request in stops))
        return stops

    def _best_source(
        self,
        adapter: str,
        tokens: list[int],
        peers: Sequence[Request],
        arriving: Container[Request],
    ) -> tuple[int, Request | KeyValues | None]:
        offers: list[tuple[int, Request | KeyValues | None]] = [(0, None)]
        for kept in self._prefixes.nearest(adapter, tokens):
            offers.append((shared_length(kept.tokens, tokens), kept))
        for peer in peers:
            if peer not in arriving:
                offers.append((shared_length(peer.computed, tokens), peer))
        return max(offers, key=lambda offer: offer[0])

    def _assign_slots(
        self, arrivals: dict[Request, Request | KeyValues | None], count: int, length: int
    ) -> None:
        """Fill the first `count` slots, so that attention reads no empty one."""
        slots, owners = self._slots, self._owners
        for slot, request in enumerate(owners[count:], count):
            if request:
                hole, held = owners.index(None), len(request.computed)
                slots.write(hole, slots.read(slot, held), held)
                slots.erase(slot, 0, held)
                owners[hole] = request
        self._owners = owners = owners[:count] + [None] * (count - len(owners))
        slots.reserve(count, length)
        for request, source in arrivals.items():
            hole, held = owners.index(None), len(request.computed)
            owners[hole] = request
            if isinstance(source, Request):
                slots.write(hole, slots.read(owners.index(source), held), held)
            elif source:
                slots.write(hole, source.layers, held)


class PlainRunner:
    """For any model: one pass a request, with the model's own cache while a reply grows."""

    def __init__(self, backbone: Backbone) -> None:
        self._passes = backbone.passes
        self._caches: dict[Request, dict[str, Any]] = {}
        taken = signature(backbone.model.forward).parameters
        self._takes_cache = "cache" in taken
        self._last_only: dict[str, Any] = {"logits_to_keep": 1} if "logits_to_keep" in taken else {}

    def step(self, requests: Sequence[Request]) -> tuple[list[Request], Tensor]:
        self.keep_only(requests)
        return list(requests), torch.stack([self._logits(request) for request in requests])

    def keep_only(self, requests: Sequence[Request]) -> None:
        self._caches = {one: self._caches[one] for one in requests if one in self._caches}

    def clear(self) -> None:
        self._caches = {}

    def _logits(self, request: Request) -> Tensor:
        # A recurrent state can't be rewound, and some can only take one token at a time.
        cache = self._caches.get(request, {}) if request.computed == request.wanted[:-1] else {}
        tokens = request.wanted[-1:] if cache else request.wanted
        output = self._passes.plain(
            tokens, request.adapter, use_cache=True, **self._last_only, **cache
        )
        names = ("past_key_values", "cache_params")
        self._caches[request] = {
            "cache" if self._takes_cache else name: output[name] for name in names if name in output
        }
        request.computed = request.wanted[:]
        logits: Tensor = output.logits[0, -1].float()
        return logits

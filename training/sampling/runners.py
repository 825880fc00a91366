"""The two ways to take a step: all requests in one packed pass, or each by itself."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from inspect import signature
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from training.model.backbone import Backbone
from training.model.hardware import memory_bytes
from training.model.tokens import shared_length
from training.sampling.kv_cache import PAGE, Extension, Extensions, Pages, Prefix, pages_for

# Bounds the pause that a long prompt causes in the replies that are streaming.
MAX_TOKENS_A_STEP = 256
WORTH_WAITING_TOKENS = 16
# Of the device's memory, for each model. Finished sequences keep what the running ones leave.
MEMORY_SHARE = 1 / 8


@dataclass(eq=False)
class Request:
    """A request's tokens. It wants the logits that follow `wanted`."""

    adapter: str
    wanted: list[int]
    computed: list[int] = field(default_factory=list)


class PackedRunner:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._passes = backbone, backbone.passes
        self.clear()

    def step(self, requests: Sequence[Request]) -> tuple[list[Request], Tensor]:
        """Return the requests whose logits are ready, and those logits."""
        # Those that don't fit wait for earlier ones, and keep their work in the prefix cache.
        sizes = accumulate(pages_for(len(request.wanted)) + 1 for request in requests)
        requests = requests[: max(1, sum(size <= self._pages.limit for size in sizes))]
        self.keep_only(requests)
        stops = self._schedule(requests)

        tokens: list[int] = []
        positions: list[int] = []
        adapters: list[str] = []
        extensions: list[Extension] = []
        ready: dict[Request, int] = {}
        for request in sorted(stops, key=lambda one: one.adapter):
            start, stop, pages = len(request.computed), stops[request], self._running[request]
            while len(pages) < pages_for(stop):
                pages.append(self._pages.new(self._running.values()))
            extensions.append(Extension(pages, start, stop, len(tokens)))
            tokens += request.wanted[start:stop]
            positions += range(start, stop)
            adapters += [request.adapter] * (stop - start)
            request.computed = request.wanted[:stop]
            if stop == len(request.wanted):
                ready[request] = len(tokens) - 1
        layout = Extensions(self._pages, extensions)
        hidden = self._passes.hidden(
            tokens, positions=positions, adapters=adapters, layout=layout, rows=[*ready.values()]
        )
        if not ready:
            return [], hidden
        return list(ready), self._passes.logits(hidden, [request.adapter for request in ready])

    def keep_only(self, requests: Sequence[Request]) -> None:
        staying = set(requests)
        for request in [one for one in self._running if one not in staying]:
            prefix = Prefix(request.computed, self._running.pop(request))
            self._pages.prefixes.keep(request.adapter, prefix)

    def clear(self) -> None:
        max_bytes = int(MEMORY_SHARE * memory_bytes(self._backbone.device))
        self._pages = Pages(self._backbone.model, max_bytes)
        # The pages of each request that has started.
        self._running: dict[Request, list[int]] = {}

    def _schedule(self, requests: Sequence[Request]) -> dict[Request, int]:
        """Start the requests that can, and say how far each that has started will get."""
        stops: dict[Request, int] = {}
        budget = MAX_TOKENS_A_STEP
        for request in requests:
            # The last token is always computed, since its logits are what is wanted.
            reusable = request.wanted[:-1]
            if request not in self._running:
                if budget <= 0:
                    continue
                peers = [other for other in self._running if other.adapter == request.adapter]
                offers = [
                    Prefix([], []),
                    *self._pages.prefixes.nearest(request.adapter, reusable),
                    *(Prefix(other.computed, self._running[other]) for other in peers),
                ]
                best = max(offers, key=lambda offer: shared_length(offer.tokens, reusable))
                length = shared_length(best.tokens, reusable)
                soon = max((shared_length(other.wanted, reusable) for other in peers), default=0)
                if soon > length + WORTH_WAITING_TOKENS:
                    continue
                self._begin(request, length, best.pages)
            elif (length := shared_length(request.computed, reusable)) < len(request.computed):
                self._begin(request, length, self._running[request])
            stops[request] = min(len(request.wanted), len(request.computed) + max(budget, 1))
            budget -= stops[request] - len(request.computed)
        return stops

    def _begin(self, request: Request, length: int, source: list[int]) -> None:
        """Go on from the first `length` tokens in these pages, which others may be using."""
        request.computed = request.wanted[:length]
        self._running[request] = pages = source[: pages_for(length)]
        if length % PAGE:
            own = self._pages.new(self._running.values())
            self._pages.copy(pages[-1], own)
            pages[-1] = own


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

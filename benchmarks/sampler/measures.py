"""Clocks, the machine's limit, and the check that both sides ran the same model."""

import pkgutil
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.sampler.players import TEMPERATURE
from training.model.backbone import Backbone
from training.model.tokens import Turn


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._device = device

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = self._now()
        yield
        self.seconds[name] += self._now() - started

    @contextmanager
    def calls_to(self, function: str, name: str) -> Iterator[None]:
        with patch(function, self.phase(name)(pkgutil.resolve_name(function))):
            yield

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()


def product_limit(device: torch.device, dtype: torch.dtype) -> float:
    """Return the GFLOP/s of the best of several large matrix products."""
    size = 8192 if device.type == "cuda" else 1024
    matrix, watch = torch.randn(size, size, device=device, dtype=dtype), Stopwatch(device)
    for attempt in range(12):
        with watch.phase(str(attempt)):
            torch.nn.functional.linear(matrix, matrix)
    return 2 * size**3 / min(watch.seconds.values()) / 1e9


@contextmanager
def watch_products(backbone: Backbone) -> Iterator[list[int]]:
    """Collect the operations in products with the base weights, but for attention's own."""
    operations: list[int] = []

    def count(module: Any, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        operations.append(2 * inputs[0].shape[-1] * output.numel())

    hooks = [
        module.register_forward_hook(count)
        for path, module in backbone.model.named_modules()
        if type(module).__name__ in ("Linear", "Conv1D")
        and not any(part in path for part in (".lora_", ".base_layer"))
    ]
    yield operations
    for hook in hooks:
        hook.remove()


@torch.inference_mode()
def largest_gap(model: Any, turns: Sequence[Turn]) -> float:
    """Score one role's replies with transformers, and compare with what the sampler said."""
    whole = torch.tensor([turns[-1].prompt + turns[-1].completion], device=model.device)
    rows = (model(input_ids=whole).logits[0].float() / TEMPERATURE).log_softmax(1).cpu()
    return max(
        abs(float(rows[len(turn.prompt) - 1 + at, token]) - turn.logprobs[at])
        for turn in turns
        for at, token in enumerate(turn.completion)
    )

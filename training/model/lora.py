"""Applies the adapters that PEFT holds, each to its own range of a batch's tokens."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import Any

from peft import LoraConfig
from peft.tuners import lora
from torch import Tensor, nn
from torch.nn.functional import embedding, linear

# An adapter's name, and the tokens that it applies to.
Spans = list[tuple[str, slice]]

# Settings that make an adapter more than a sum of two small matrices' product.
_EXTRAS = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_dora",
)
# The other ways to start an adapter rewrite the base model's weights.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_APPLIED = lora.Linear, lora.Embedding


def extras(config: LoraConfig) -> list[str]:
    """Name the settings that we can't apply."""
    found = [setting for setting in _EXTRAS if getattr(config, setting)]
    if config.bias != "none":
        found.append("bias")
    if config.init_lora_weights not in _PLAIN_STARTS:
        found.append("init_lora_weights")
    return found


def spans_of(adapters: Sequence[str]) -> Spans:
    spans, start = [], 0
    for name, run in groupby(adapters):
        stop = start + len(list(run))
        spans.append((name, slice(start, stop)))
        start = stop
    return spans if len(spans) != 1 else [(adapters[0], slice(None))]


def has_adapter(module: nn.Module, name: str) -> bool:
    return isinstance(module, lora.LoraLayer) and name in module.scaling


def unapplied(model: nn.Module, name: str) -> str | None:
    """Name a layer of this adapter that is neither linear nor an embedding."""
    for path, module in model.named_modules():
        if has_adapter(module, name) and not isinstance(module, _APPLIED):
            return str(path)
    return None


class Router:
    def __init__(self) -> None:
        self.spans: Spans = []

    def take_over(self, model: nn.Module) -> None:
        """Call this whenever PEFT may have wrapped more layers."""
        for module in reversed(list(model.modules())):
            if isinstance(module, _APPLIED):
                module.forward = partial(self._forward, module)  # type: ignore[method-assign]
            elif isinstance(module, lora.LoraLayer):
                module.forward = module.base_layer.forward

    def _forward(self, module: Any, inputs: Tensor) -> Tensor:
        output: Tensor = module.base_layer.forward(inputs)
        for name, span in self.spans:
            if name not in module.scaling:
                continue
            whole = span == slice(None)
            own = inputs if whole else inputs[:, span]
            if isinstance(module, lora.Embedding):
                narrow = embedding(own, module.lora_embedding_A[name].T)
                change = linear(narrow, module.lora_embedding_B[name])
                change = change * getattr(module.base_layer, "embed_scale", 1)
            else:
                down = module.lora_A[name].weight
                change = linear(linear(own.to(down.dtype), down), module.lora_B[name].weight)
            if whole:
                output = output.add(change, alpha=module.scaling[name]).to(output.dtype)
            else:
                output[:, span].add_(change, alpha=module.scaling[name])
        return output

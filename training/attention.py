"""Attention over tokens of many sequences packed together, with no padding.

Registered with transformers, so it serves any causal model that uses its attention interface.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from study.errors import UserError

IMPLEMENTATION = "sim2human_packed"


@dataclass
class KeyValues:
    """One sequence's cache. Its tensors are never changed in place, so prefixes can be shared."""

    tokens: list[int] = field(default_factory=list)
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)

    def prefix(self, length: int) -> "KeyValues":
        if length == len(self.tokens):
            return KeyValues(self.tokens[:], dict(self.layers))
        layers = {
            index: (keys[:, :, :length], values[:, :, :length])
            for index, (keys, values) in self.layers.items()
        }
        return KeyValues(self.tokens[:length], layers)

    def extend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        old_keys, old_values = self.layers.get(layer, (keys[:, :, :0], values[:, :, :0]))
        self.layers[layer] = torch.cat([old_keys, keys], 2), torch.cat([old_values, values], 2)
        return self.layers[layer]

    @property
    def size(self) -> int:
        return sum(2 * keys.nbytes for keys, _ in self.layers.values())


@dataclass(frozen=True)
class Continuations:
    """For sampling: each sequence adds some tokens to its own cache."""

    caches: Sequence[KeyValues]
    lengths: list[int]


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Continuations | Tensor,
    scaling: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if options.get("softcap") is not None or options.get("s_aux") is not None:
        raise UserError(
            "This model's attention (soft-capped, or with sinks) can't be run locally. "
            "Choose another model, or serve it with vLLM."
        )
    # Each token arrives as a batch row of its own: [tokens, heads, 1, width].
    query, key, value = (part.transpose(0, 2) for part in (query, key, value))
    if isinstance(layout, Tensor):
        output = scaled_dot_product_attention(
            query, key, value, layout, scale=scaling, enable_gqa=True
        )
    else:
        parts = (part.split(layout.lengths, 2) for part in (query, key, value))
        outputs = []
        for cache, queries, new_keys, new_values in zip(layout.caches, *parts, strict=True):
            keys, values = cache.extend(module.layer_idx, new_keys, new_values)
            outputs.append(_causal(queries, keys, values, scaling))
        output = torch.cat(outputs, 2)
    return output.permute(2, 0, 1, 3), None


def _causal(queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
    new, total = queries.shape[2], keys.shape[2]
    if new == 1:
        # Heads that share keys become rows of one product, so the keys are read once.
        grouped = queries.reshape(1, keys.shape[1], -1, queries.shape[3])
        output = scaled_dot_product_attention(grouped, keys, values, scale=scale)
        return output.reshape(queries.shape)
    mask = torch.ones(new, total, dtype=torch.bool, device=keys.device).tril(total - new)
    return scaled_dot_product_attention(queries, keys, values, mask, scale=scale, enable_gqa=True)


AttentionInterface.register(IMPLEMENTATION, _attend)

"""Attention over the tokens of many sequences in one row, with no padding.

It is registered with transformers, and leaves the work to a layout that says who sees whom.
"""

from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

IMPLEMENTATION = "sim2human_packed"

# In these, tokens meet only in plain attention, layers pass on nothing but their output, and the
# logits are the head's product. Each is tested against transformers' own forward pass.
PACKED_TYPES = frozenset(
    {"gemma", "gemma3_text", "gpt2", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3"}
)


class Layout(Protocol):
    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
    ) -> Tensor:
        """Take [1, heads, tokens, width] of each, and return [1, tokens, heads, width]."""
        ...


def can_pack(config: Any) -> bool:
    # These two kinds of rotation change with the longest sequence in the batch.
    rotation = str(getattr(config, "rope_parameters", None))
    unusual = ("attn_logit_softcapping", "final_logit_softcapping", "use_bidirectional_attention")
    return (
        config.model_type in PACKED_TYPES
        and not any(kind in rotation for kind in ("'dynamic'", "'longrope'"))
        and not any(getattr(config, setting, None) for setting in unusual)
    )


def masked_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float
) -> Tensor:
    if query.is_cuda:
        # CUDA's kernel for a mask can't share keys among heads, and its fallback holds all scores.
        sharing = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(sharing, 1), value.repeat_interleave(sharing, 1)
    return scaled_dot_product_attention(query, key, value, mask, scale=scale, enable_gqa=True)


def within(window: int | None, queries: Tensor, keys: Tensor) -> Tensor:
    """Say which positions of keys each position of a query may see."""
    behind = queries[:, None] - keys
    return behind >= 0 if window is None else (behind >= 0) & (behind < window)


def as_bias(visible: Tensor, dtype: torch.dtype) -> Tensor:
    """Attention would otherwise make this from the mask in every layer."""
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, -torch.inf)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    layout: Layout,
    scaling: float,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    return layout.attend(module.layer_idx, query, key, value, scaling, sliding_window), None


AttentionInterface.register(IMPLEMENTATION, _attend)

"""Attention over the tokens of many sequences in one row, with no padding.

It is registered with transformers, and leaves the work to a layout that says who sees whom.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from training.model.tokens import shared_length

IMPLEMENTATION = "sim2human_packed"

# In these, tokens meet only in plain attention, layers pass on nothing but their output, and the
# logits are the head's product. Each is tested against transformers' own forward pass.
PACKED_TYPES = frozenset(
    {"gemma", "gemma3_text", "gpt2", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3"}
)

# Queries go in blocks, each with only the keys that some query of the block can see.
MIN_BLOCK, MAX_BLOCKS = 128, 16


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


class Tree:
    """The layout for training: sequences share their openings, and a token sees its ancestors."""

    def __init__(self, sequences: Sequence[list[int]], device: torch.device) -> None:
        self.tokens: list[int] = []
        self.positions: list[int] = []
        # The nodes that spell each sequence.
        self.paths: list[list[int]] = [[] for _ in sequences]
        previous: list[int] = []
        path: list[int] = []
        # In sorted order, a node's descendants are the nodes from itself up to its `end`.
        ends: list[int] = []
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared, first = shared_length(previous, sequence), len(self.tokens)
            self.tokens += sequence[shared:]
            self.positions += range(shared, len(sequence))
            path = self.paths[index] = [*path[:shared], *range(first, len(self.tokens))]
            ends += [0] * (len(sequence) - shared)
            for node in path:
                ends[node] = len(self.tokens)
            previous = sequence
        self._ends = torch.tensor(ends, device=device)
        self._positions = torch.tensor(self.positions, device=device)
        self._block_size = max(MIN_BLOCK, -(-len(ends) // MAX_BLOCKS))
        self._blocks: dict[int | None, list[tuple[Tensor, Tensor]]] = {}

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None,
    ) -> Tensor:
        given = query.dtype
        if not query.is_cuda:
            # The CPU's backward pass through attention is five times slower in bf16.
            query, key, value = query.float(), key.float(), value.float()
        if window not in self._blocks:
            self._blocks[window] = self._masks(window, query.dtype)
        blocks = zip(query.split(self._block_size, 2), self._blocks[window], strict=True)
        outputs = [
            masked_attention(
                queries, key.index_select(2, seen), value.index_select(2, seen), mask, scale
            ).transpose(1, 2)
            for queries, (seen, mask) in blocks
        ]
        return torch.cat(outputs, 1).to(given)

    def _masks(self, window: int | None, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
        nodes, masks = torch.arange(len(self.tokens), device=self._ends.device), []
        for block in nodes.split(self._block_size):
            seen = nodes[(nodes <= block[-1]) & (self._ends > block[0])]
            ancestors = (seen <= block[:, None]) & (block[:, None] < self._ends[seen])
            near = within(window, self._positions[block], self._positions[seen])
            masks.append((seen, as_bias(ancestors & near, dtype)))
        return masks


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

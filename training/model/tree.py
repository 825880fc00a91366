"""Sequences that repeat each other's openings, as a tree in which a token sees its ancestors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from training.model.attention import as_bias, masked_attention, within
from training.model.tokens import shared_length

# Queries go in blocks, each with only the keys that some query of the block can see.
MIN_BLOCK, MAX_BLOCKS = 128, 16


class Tree:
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
        if window not in self._blocks:
            self._blocks[window] = self._masks(window, query.dtype)
        blocks = zip(query.split(self._block_size, 2), self._blocks[window], strict=True)
        outputs = [
            masked_attention(
                queries, key.index_select(2, seen), value.index_select(2, seen), mask, scale
            ).transpose(1, 2)
            for queries, (seen, mask) in blocks
        ]
        return torch.cat(outputs, 1)

    def _masks(self, window: int | None, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
        nodes, masks = torch.arange(len(self.tokens), device=self._ends.device), []
        for block in nodes.split(self._block_size):
            seen = nodes[(nodes <= block[-1]) & (self._ends > block[0])]
            ancestors = (seen <= block[:, None]) & (block[:, None] < self._ends[seen])
            near = within(window, self._positions[block], self._positions[seen])
            masks.append((seen, as_bias(ancestors & near, dtype)))
        return masks

"""Log-probabilities of replies, computing each shared prefix once.

The turns of a dialogue, and the episodes of a group, repeat each other's openings. They are
laid out as a tree in which a token attends to its ancestors alone.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from training.backbone import Backbone
from training.sampling.prefixes import shared_length
from training.sampling.programs import Turn


def micro_batches(turns: Sequence[Turn], max_tokens: int) -> Iterator[list[int]]:
    """Yield indices of turns that share much, and that together fit `max_tokens` if they can."""
    sequences = [turn.prompt + turn.completion for turn in turns]
    order = sorted(range(len(turns)), key=sequences.__getitem__)
    if not order:
        return
    batch, size = [order[0]], len(sequences[order[0]])
    for previous, index in pairwise(order):
        shared = shared_length(sequences[previous], sequences[index])
        added = len(sequences[index]) - shared
        if size + added > max_tokens and shared < len(sequences[previous]):
            yield batch
            batch, size = [], shared
        batch.append(index)
        size += added
    yield batch


def completion_logprobs(
    backbone: Backbone, adapter: str, turns: Sequence[Turn], *, temperature: float = 1.0
) -> Tensor:
    """Return one value for each completion token of each turn, in order."""
    nodes: dict[tuple[int, int], int] = {}
    positions: list[int] = []
    paths: list[list[int]] = []
    rows: list[int] = []
    for turn in turns:
        path: list[int] = []
        for token in (turn.prompt + turn.completion)[:-1]:
            node = nodes.setdefault((path[-1] if path else -1, token), len(nodes))
            if node == len(positions):
                positions.append(len(path))
            path.append(node)
        paths.append(path)
        rows += path[len(turn.prompt) - 1 :]

    ancestors = torch.zeros(len(nodes), len(nodes), dtype=torch.bool)
    for path in paths:
        on_path = torch.tensor(path)
        ancestors[on_path[:, None], on_path] = True
    logits = backbone.logits(
        [token for _, token in nodes],
        positions=positions,
        adapters=[adapter] * len(nodes),
        layout=ancestors.tril().to(backbone.device),
        rows=rows,
    )
    targets = torch.tensor([token for turn in turns for token in turn.completion])
    return -torch.nn.functional.cross_entropy(
        logits / temperature, targets.to(backbone.device), reduction="none"
    )


def logprobs_beside_reference(
    backbone: Backbone,
    adapter: str,
    reference: str,
    turns: Sequence[Turn],
    *,
    temperature: float,
    recompute: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the adapter's log-probabilities, and the reference's without a gradient."""
    with torch.no_grad():
        fixed = completion_logprobs(backbone, reference, turns, temperature=temperature)
    return completion_logprobs(backbone, adapter, turns, temperature=temperature), fixed

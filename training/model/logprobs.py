"""Log-probabilities of replies, computing each shared prefix once.

The turns of a dialogue, and the episodes of a group, repeat each other's openings. They are
laid out as a tree in which a token attends to its ancestors alone.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

from training.model.attention import Tree
from training.model.backbone import Backbone
from training.model.passes import Trunk
from training.model.tokens import Turn, shared_length

# So many tokens' logits fit a CPU's cache. When activations are recomputed, no more exist at once.
LOGITS_A_CHUNK = 128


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
    return _Scorer(backbone, turns, temperature).logprobs(adapter)


def logprobs_beside_reference(
    backbone: Backbone,
    adapter: str,
    reference: str,
    turns: Sequence[Turn],
    *,
    temperature: float,
    recompute: bool = False,
) -> tuple[Tensor, Tensor]:
    """Return the adapter's log-probabilities, and the reference's without a gradient.

    With `recompute`, the backward pass computes each layer and each chunk of logits again, so
    that they need not be kept.
    """
    scorer = _Scorer(backbone, turns, temperature, recompute)
    trunk = Trunk(min(map(backbone.layers_below, (adapter, reference))))
    with torch.no_grad():
        fixed = scorer.logprobs(reference, trunk)
    return scorer.logprobs(adapter, trunk), fixed


class _Scorer:
    def __init__(
        self, backbone: Backbone, turns: Sequence[Turn], temperature: float, recompute: bool = False
    ) -> None:
        self._passes, self._temperature, self._recompute = backbone.passes, temperature, recompute
        self._tree = Tree([(turn.prompt + turn.completion)[:-1] for turn in turns], backbone.device)
        nodes = [
            node
            for turn, path in zip(turns, self._tree.paths, strict=True)
            for node in path[len(turn.prompt) - 1 :]
        ]
        # Replies that start alike are predicted from the same nodes.
        self._rows = sorted(set(nodes))
        place = {node: index for index, node in enumerate(self._rows)}
        self._places = torch.tensor([place[node] for node in nodes], device=backbone.device)
        targets = [token for turn in turns for token in turn.completion]
        self._targets = torch.tensor(targets, device=backbone.device)
        self._among = [one for turn in turns for one in turn.among or [[]] * len(turn.completion)]

    def logprobs(self, adapter: str, trunk: Trunk | None = None) -> Tensor:
        recompute = self._recompute and torch.is_grad_enabled()
        if not self._passes.packed:
            return self._by_sequence(adapter, recompute)
        tree = self._tree
        hidden = self._passes.hidden(
            tree.tokens,
            positions=tree.positions,
            adapters=[adapter] * len(tree.tokens),
            layout=tree,
            rows=self._rows,
            trunk=trunk,
            recompute=recompute,
        )
        return self._in_chunks(hidden, lambda states: self._passes.logits(states, [adapter]))

    def _by_sequence(self, adapter: str, recompute: bool) -> Tensor:
        """Run each path from the root to a leaf by itself."""
        tree, logits = self._tree, []
        wanted = set(self._rows)
        paths = sorted(tree.paths)
        for path, following in zip(paths, [*paths[1:], []], strict=True):
            own = [position for position, node in enumerate(path) if node in wanted]
            if own and following[: len(path)] != path:
                tokens = [tree.tokens[node] for node in path]
                output = self._passes.plain(tokens, adapter, recompute=recompute, use_cache=False)
                logits.append(output.logits[0, own])
                wanted -= set(path)
        return self._in_chunks(torch.cat(logits), Tensor.float)

    def _in_chunks(self, rows: Tensor, to_logits: Callable[[Tensor], Tensor]) -> Tensor:
        def score(states: Tensor, targets: Tensor, start: int) -> Tensor:
            logits = to_logits(states) / self._temperature
            if any(among := self._among[start : start + len(targets)]):
                logits = logits.masked_fill(_ruled_out(among, logits), -torch.inf)
            return -cross_entropy(logits, targets, reduction="none")

        states = rows.index_select(0, self._places)
        starts = range(0, len(states), LOGITS_A_CHUNK)
        chunks = zip(
            *(one.split(LOGITS_A_CHUNK) for one in (states, self._targets)), starts, strict=True
        )
        run = partial(checkpoint, score, use_reentrant=False) if self._recompute else score
        return torch.cat([run(*chunk) for chunk in chunks])


def _ruled_out(among: Sequence[list[int]], logits: Tensor) -> Tensor:
    mask = torch.zeros_like(logits, dtype=torch.bool)
    for row, allowed in zip(mask, among, strict=True):
        if allowed:
            row.fill_(True)[allowed] = False
    return mask

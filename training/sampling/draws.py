"""Draws the next token of many sequences at once."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from study.dialogue.model import Decoding

# The inverse CDF finds a block of tokens and then a token in it, which saves a long running sum.
_BLOCK = 256


@dataclass(frozen=True)
class Draw:
    """Asks for the token that follows `sequence`."""

    sequence: list[int]
    decoding: Decoding
    # The request's own random number, so that its reply does not depend on the batch.
    uniform: float
    among: Sequence[int] | None = None


class Drawn(NamedTuple):
    token: int
    # Both at the sampling temperature, before any top-p cut.
    logprob: float
    entropy: float


def draw(logits: Tensor, draws: dict[int, Draw]) -> dict[int, Drawn | FloatingPointError]:
    """Answer the draws, each of which is keyed by its row of `logits`."""
    alike: defaultdict[tuple[float, float, int], list[int]] = defaultdict(list)
    for row, one in draws.items():
        alike[one.decoding.temperature, one.decoding.top_p, id(one.among)].append(row)
    answers: dict[int, Drawn | FloatingPointError] = {}
    for rows in alike.values():
        among, decoding = draws[rows[0]].among, draws[rows[0]].decoding
        own = logits if len(rows) == len(logits) else logits[rows]
        uniforms = [[draws[row].uniform] for row in rows]
        results = _draw_alike(
            own if among is None else own[:, among],
            decoding,
            torch.tensor(uniforms, dtype=torch.float64, device=logits.device),
        )
        for row, (index, logprob, entropy) in zip(rows, results.tolist(), strict=True):
            if math.isfinite(logprob + entropy):
                token = int(index) if among is None else among[int(index)]
                answers[row] = Drawn(token, logprob, entropy)
            else:
                answers[row] = FloatingPointError("the model's output is not finite")
    return answers


def _draw_alike(logits: Tensor, decoding: Decoding, uniforms: Tensor) -> Tensor:
    # The floor keeps a token that the model rules out from making the entropy NaN.
    logprobs = (logits / (decoding.temperature or 1.0)).log_softmax(1).clamp_(min=-1e30)
    # On AMD's processors, `exp` is several times slower than this.
    shares = logprobs.softmax(1)
    if decoding.temperature == 0:
        tokens = logits.argmax(1, keepdim=True)
    elif decoding.top_p < 1:
        ranked, order = shares.sort(descending=True, stable=True)
        ranked *= ranked.cumsum(1) - ranked < decoding.top_p
        tokens = order.gather(1, _inverse_cdf(ranked, uniforms))
    else:
        tokens = _inverse_cdf(shares, uniforms)
    entropies = -shares.mul_(logprobs).sum(1, keepdim=True)
    return torch.cat([tokens.double(), logprobs.gather(1, tokens), entropies], 1)


def _inverse_cdf(shares: Tensor, uniforms: Tensor) -> Tensor:
    count, size = shares.shape
    if size % _BLOCK:
        shares = torch.nn.functional.pad(shares, (0, -size % _BLOCK))
    blocks = shares.view(count, -1, _BLOCK)
    block, rest = _locate(blocks.sum(2), uniforms)
    inside, _ = _locate(blocks[torch.arange(count, device=shares.device), block[:, 0]], rest)
    return (block * _BLOCK + inside).clamp_(max=size - 1)


def _locate(shares: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """Return the share that each number falls in, and how far into that share it is."""
    cumulative = shares.cumsum(1, dtype=torch.float64)
    targets = cumulative[:, -1:] * uniforms.clamp(0, 1 - 1e-12)
    index = torch.searchsorted(cumulative, targets, right=True).clamp_(max=shares.shape[1] - 1)
    return index, 1 - (cumulative.gather(1, index) - targets) / shares.gather(1, index)

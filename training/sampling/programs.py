"""The three things asked of a model, each as a generator that the engine steps.

A program yields a token sequence and is sent the logits of the token that follows it.
"""

import random
import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from study.dialogue.model import Candidate, Choice, Decoding
from training.tokens import ChatTokens

T = TypeVar("T")
Program = Generator[list[int], Tensor, T]


@dataclass
class Turn:
    """A reply as the very tokens that were sampled."""

    prompt: list[int]
    completion: list[int] = field(default_factory=list)
    # Both at the sampling temperature, before any top-p cut.
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)


def write_text(
    tokens: ChatTokens,
    prompt: list[int],
    decoding: Decoding,
    seed: int,
    on_token: Callable[[int], object] | None = None,
) -> Program[Turn]:
    rng, turn = random.Random(seed), Turn(prompt)
    for _ in range(decoding.max_tokens):
        logits = yield prompt + turn.completion
        token, logprob, entropy = _draw(logits, decoding, rng)
        turn.completion.append(token)
        turn.logprobs.append(logprob)
        turn.entropies.append(entropy)
        if token in tokens.stop_ids:
            break
        if on_token:
            on_token(token)
    return turn


def choose(
    tokens: ChatTokens, prompt: list[int], options: Sequence[str], seed: int
) -> Program[Choice]:
    """Return a draw, and each option's exact probability under constrained decoding."""
    spellings = {option: tuple(tokens.reply(option)) for option in options}
    probabilities = dict.fromkeys(options, 1.0)
    prefixes = {spelt[:length] for spelt in spellings.values() for length in range(len(spelt))}
    for prefix in sorted(prefixes):
        following = {
            option: spelt[len(prefix)]
            for option, spelt in spellings.items()
            if spelt[: len(prefix)] == prefix and spelt != prefix
        }
        allowed = sorted(set(following.values()))
        if len(allowed) > 1:
            logits = yield [*prompt, *prefix]
            shares = dict(zip(allowed, logits[allowed].double().softmax(0).tolist(), strict=True))
            for option, token in following.items():
                probabilities[option] *= shares[token]
    [drawn] = random.Random(seed).choices(list(probabilities), list(probabilities.values()))
    return Choice(drawn, probabilities)


def list_candidates(
    tokens: ChatTokens, prompt: list[int], count: int, decoding: Decoding, seed: int
) -> Program[tuple[list[Candidate], int]]:
    """Force the JSON around each reply, and return the replies with the tokens they took."""
    rng, listed = random.Random(seed), []
    digits = [tokens.encode(str(digit))[-1] for digit in range(1, 10)]
    sequence = prompt + tokens.reply('{"replies": [{"text": "')[:-1]
    for _ in range(count):
        start = len(sequence)
        for written in range(decoding.max_tokens):
            logits = yield sequence
            if written:
                token, _, _ = _draw(logits, decoding, rng)
            else:
                # Inside JSON, a small model is apt to write a number where words belong.
                token = tokens.words[_draw(logits[tokens.words], decoding, rng)[0]]
            inside, *closed = re.split(r'["\n]', tokens.decode([token]))
            if closed or token in tokens.stop_ids:
                sequence = sequence + tokens.encode(inside)
                break
            sequence = [*sequence, token]
        text = tokens.decode(sequence[start:]).strip()
        sequence = sequence + tokens.encode('", "probability": 0.')
        digit, _, _ = _draw((yield sequence)[digits], decoding, rng)
        listed.append(Candidate(text, (digit + 1) / 10))
        sequence = [*sequence, digits[digit], *tokens.encode('}, {"text": "')]
    return listed, len(sequence) - len(prompt)


def _draw(logits: Tensor, decoding: Decoding, rng: random.Random) -> tuple[int, float, float]:
    logprobs = (logits / (decoding.temperature or 1.0)).log_softmax(0)
    shares = logprobs.exp()
    if decoding.temperature == 0:
        token = int(logits.argmax())
    elif decoding.top_p < 1:
        ranked, order = shares.sort(descending=True)
        token = int(order[_inverse_cdf(ranked[ranked.cumsum(0) - ranked < decoding.top_p], rng)])
    else:
        token = _inverse_cdf(shares, rng)
    return token, float(logprobs[token]), -float(shares @ logprobs)


def _inverse_cdf(shares: Tensor, rng: random.Random) -> int:
    cumulative = shares.cumsum(0, dtype=torch.float64)
    if not cumulative[-1].isfinite():
        raise FloatingPointError("the model's output is not finite")
    return int(torch.searchsorted(cumulative, cumulative[-1] * rng.random(), right=True))

"""The three things asked of a model, each as a generator that the engine steps.

A program yields a token sequence and is sent the logits of the token that follows it, or yields
a `Draw` and is sent the token that was drawn.
"""

import random
import re
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any, TypeVar

from study.dialogue.model import Candidate, Choice, Decoding
from training.model.tokens import ChatTokens, Turn
from training.sampling.draws import Draw

T = TypeVar("T")
Program = Generator[list[int] | Draw, Any, T]

# The JSON before a list's first reply, after each reply, and between two.
_OPENING, _AFTER_TEXT, _BETWEEN = '{"replies": [{"text": "', '", "probability": 0.', '}, {"text": "'


class OptionTree:
    """The tokens that spell a choice's options, and the places where they part ways."""

    def __init__(self, tokens: ChatTokens, options: Sequence[str]) -> None:
        self.spellings = {option: tuple(tokens.reply(option)) for option in options}
        following: dict[tuple[int, ...], set[int]] = {}
        for spelt in self.spellings.values():
            for length, token in enumerate(spelt):
                following.setdefault(spelt[:length], set()).add(token)
        # The tokens that may follow each prefix that has more than one.
        self.forks = {key: sorted(own) for key, own in sorted(following.items()) if len(own) > 1}

    def draw(self, shares: Sequence[Mapping[int, float]], seed: int) -> Choice:
        """Given each fork's probabilities, return a draw and each option's exact probability."""
        probabilities = dict.fromkeys(self.spellings, 1.0)
        for fork, own in zip(self.forks, shares, strict=True):
            for option, spelt in self.spellings.items():
                if spelt[: len(fork)] == fork:
                    probabilities[option] *= own[spelt[len(fork)]]
        [drawn] = random.Random(seed).choices(list(probabilities), list(probabilities.values()))
        return Choice(drawn, probabilities)


def chosen(tokens: ChatTokens, prompt: list[int], options: Sequence[str], option: str) -> Turn:
    """Return a choice as `choose` draws it, up to the token that settles it."""
    left, turn = [tokens.reply(one) for one in options], Turn(prompt)
    for at, token in enumerate(tokens.reply(option)):
        turn.completion.append(token)
        turn.among.append(sorted({spelt[at] for spelt in left}))
        if len(left := [spelt for spelt in left if spelt[at] == token]) == 1:
            break
    return turn


def as_listed(tokens: ChatTokens, prompt: list[int], candidates: Sequence[Candidate]) -> Turn:
    """Return replies as `list_candidates` writes them."""
    written: list[int] = []
    for one in candidates:
        written += tokens.encode(_BETWEEN) if written else []
        written += tokens.encode(one.text) + tokens.encode(_AFTER_TEXT)
        written += tokens.encode(str(round(10 * one.probability)))[-1:]
    return Turn(prompt + tokens.reply(_OPENING)[:-1], written)


def write_text(
    tokens: ChatTokens,
    prompt: list[int],
    decoding: Decoding,
    seed: int,
    on_token: Callable[[int], object] | None = None,
) -> Program[Turn]:
    rng, turn = random.Random(seed), Turn(prompt)
    for _ in range(decoding.max_tokens):
        token, logprob, entropy = yield Draw(prompt + turn.completion, decoding, rng.random())
        turn.completion.append(token)
        turn.logprobs.append(logprob)
        turn.entropies.append(entropy)
        if token in tokens.stop_ids:
            break
        if on_token:
            on_token(token)
    return turn


def choose(prompt: list[int], tree: OptionTree, seed: int) -> Program[Choice]:
    shares = []
    for fork, allowed in tree.forks.items():
        logits = yield [*prompt, *fork]
        shares.append(dict(zip(allowed, logits[allowed].double().softmax(0).tolist(), strict=True)))
    return tree.draw(shares, seed)


def list_candidates(
    tokens: ChatTokens, prompt: list[int], count: int, decoding: Decoding, seed: int
) -> Program[tuple[list[Candidate], int]]:
    """Force the JSON around each reply, and return the replies with the tokens they took."""
    rng, listed = random.Random(seed), []
    digits = [tokens.encode(str(digit))[-1] for digit in range(1, 10)]
    sequence = prompt + tokens.reply(_OPENING)[:-1]
    for _ in range(count):
        start = len(sequence)
        for written in range(decoding.max_tokens):
            # Inside JSON, a small model is apt to write a number where words belong.
            among = None if written else tokens.words
            token, _, _ = yield Draw(sequence, decoding, rng.random(), among)
            inside, *closed = re.split(r'["\n]', tokens.decode([token]))
            if closed or token in tokens.stop_ids:
                sequence = sequence + tokens.encode(inside)
                break
            sequence = [*sequence, token]
        text = tokens.decode(sequence[start:]).strip()
        sequence = sequence + tokens.encode(_AFTER_TEXT)
        digit, _, _ = yield Draw(sequence, decoding, rng.random(), digits)
        listed.append(Candidate(text, (digits.index(digit) + 1) / 10))
        sequence = [*sequence, digit, *tokens.encode(_BETWEEN)]
    return listed, len(sequence) - len(prompt)

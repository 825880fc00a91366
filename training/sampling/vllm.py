"""Weights on a vLLM server behind the chat-model interface, with the local sampler's prompts."""

import asyncio
import math
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from study.dialogue.model import (
    Candidate,
    ChatMessage,
    Choice,
    Decoding,
    ModelError,
    Move,
    read_move,
    visible_text,
)
from study.dialogue.no_reply import raise_if_withheld
from study.dialogue.tools import ToolSpec
from study.simulators.weights import Weights
from training.model.tokens import ChatTokens, Turn
from training.sampling.engine import ContextOverflow
from training.sampling.vllm_server import ONE_TOKEN, VllmServer

DRAWS_FOR_A_WORD = 8
_ENDS_OF_TEXT = ('"', "\n")


@dataclass
class VllmModel:
    server: VllmServer
    tokens: ChatTokens
    weights: Weights
    # The most that the trainer's own copy of the model can take.
    trainer_context: int
    # Every free-text reply and every message with calls so far, for the trainer to learn from.
    turns: list[Turn] = field(default_factory=list)
    tokens_used: int = 0

    async def text(self, messages: Sequence[ChatMessage], decoding: Decoding, seed: int) -> str:
        return (await self.act(messages, (), decoding, seed)).text

    async def continued(
        self, messages: Sequence[ChatMessage], opening: str, decoding: Decoding, seed: int
    ) -> str:
        prompt = self.tokens.opened(messages, opening)
        return visible_text(await self._write(prompt, decoding, seed))

    async def act(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ToolSpec],
        decoding: Decoding,
        seed: int,
    ) -> Move:
        prompt = self.tokens.prompt(messages, tools)
        self._require_room(prompt, decoding.max_tokens)
        written = await self._write(prompt, decoding, seed)
        move = read_move(written) if tools else Move(visible_text(written))
        if (
            not (move.text or move.calls)
            and self.turns[-1].completion[-1] not in self.tokens.stop_ids
        ):
            raise_if_withheld(written, "length")
        return move

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        """Return a draw, and each option's exact probability under constrained decoding."""
        prompt = self.tokens.prompt(messages)
        spellings = {option: tuple(self.tokens.reply(option)) for option in options}
        following: dict[tuple[int, ...], set[int]] = {}
        for spelt in spellings.values():
            for length, token in enumerate(spelt):
                following.setdefault(spelt[:length], set()).add(token)
        forks = {prefix: sorted(tokens) for prefix, tokens in following.items() if len(tokens) > 1}
        asked = (self._shares([*prompt, *prefix], allowed) for prefix, allowed in forks.items())
        shares = dict(zip(forks, await asyncio.gather(*asked), strict=True))
        probabilities = {
            option: math.prod(
                shares[spelt[:length]][token] if spelt[:length] in forks else 1.0
                for length, token in enumerate(spelt)
            )
            for option, spelt in spellings.items()
        }
        [drawn] = random.Random(seed).choices(list(probabilities), list(probabilities.values()))
        self.tokens_used += len(prompt) + len(spellings[drawn])
        return Choice(drawn, probabilities)

    async def candidates(
        self, messages: Sequence[ChatMessage], count: int, decoding: Decoding, seed: int
    ) -> list[Candidate]:
        """Force the JSON around each reply, so that each is written after the ones before it."""
        tokens, rng, listed = self.tokens, random.Random(seed), []
        digits = [tokens.encode(str(digit))[-1] for digit in range(1, 10)]
        one_digit = decoding.model_copy(update={"max_tokens": 1})
        sequence = tokens.prompt(messages) + tokens.reply('{"replies": [{"text": "')[:-1]
        for _ in range(count):
            written = await self._quoted(sequence, decoding, rng)
            sequence = sequence + written + tokens.encode('", "probability": 0.')
            self._require_room(sequence, 1)
            drawn = await self.server.complete(
                self.weights, sequence, one_digit, rng.getrandbits(31), allowed=digits
            )
            if drawn.tokens[0] not in digits:
                raise ModelError("vLLM ignored `allowed_token_ids`")
            probability = (digits.index(drawn.tokens[0]) + 1) / 10
            listed.append(Candidate(tokens.decode(written).strip(), probability))
            sequence = sequence + drawn.tokens + tokens.encode('}, {"text": "')
        self.tokens_used += len(sequence)
        return listed

    async def _write(self, prompt: list[int], decoding: Decoding, seed: int) -> str:
        turn = await self._sample(prompt, decoding, seed)
        self.turns.append(turn)
        self.tokens_used += len(turn.prompt) + len(turn.completion)
        return self.tokens.decode(turn.completion)

    async def _sample(
        self, prompt: list[int], decoding: Decoding, seed: int, stop_texts: Sequence[str] = ()
    ) -> Turn:
        self._require_room(prompt, 1)
        room = min(decoding.max_tokens, self._context - len(prompt))
        written = await self.server.complete(
            self.weights,
            prompt,
            decoding.model_copy(update={"max_tokens": room}),
            seed,
            stop_ids=sorted(self.tokens.stop_ids),
            stop_texts=stop_texts,
        )
        if len(written.tokens) > room:
            raise ModelError(f"vLLM ignored max_tokens = {room}")
        unfinished = written.hit_a_limit and written.tokens[-1] not in self.tokens.stop_ids
        if unfinished and len(written.tokens) < decoding.max_tokens:
            # Neither the policy nor the recipe ended this reply, so it must not be learnt from.
            raise ContextOverflow(
                f"This model's maximum context length is {len(prompt) + len(written.tokens)} "
                "tokens, or vLLM has a limit of its own on replies."
            )
        # vLLM doesn't give the whole distribution, and a drawn token's surprise has its entropy
        # as its mean.
        surprises = [-logprob for logprob in written.logprobs]
        return Turn(prompt, written.tokens, written.logprobs, entropies=surprises)

    async def _shares(self, prompt: list[int], allowed: list[int]) -> dict[int, float]:
        self._require_room(prompt, 1)
        drawn = await self.server.complete(self.weights, prompt, ONE_TOKEN, 0, allowed=allowed)
        weights = {token: math.exp(drawn.first.get(token, -math.inf)) for token in allowed}
        if not math.isclose(total := sum(weights.values()), 1, abs_tol=0.01):
            raise ModelError(f"vLLM's probabilities for the options add up to {total:.3g}")
        return {token: weight / total for token, weight in weights.items()}

    async def _quoted(self, prompt: list[int], decoding: Decoding, rng: random.Random) -> list[int]:
        """Return the tokens up to the end of a JSON string."""
        # Inside JSON, a small model is apt to write a number where words belong. vLLM can't be
        # given every word as an allowed token, so we draw again.
        for _ in range(DRAWS_FOR_A_WORD):
            turn = await self._sample(prompt, decoding, rng.getrandbits(31), _ENDS_OF_TEXT)
            if self.tokens.decode(turn.completion[:1]).removeprefix(" ").isalpha():
                break
        for index, token in enumerate(turn.completion):
            inside, *closed = re.split("|".join(_ENDS_OF_TEXT), self.tokens.decode([token]))
            if closed or token in self.tokens.stop_ids:
                return turn.completion[:index] + self.tokens.encode(inside)
        return turn.completion

    @property
    def _context(self) -> int:
        server = self.server
        return int(min(self.trainer_context, server.plan.context or math.inf, server.context))

    def _require_room(self, prompt: list[int], reply_tokens: int) -> None:
        if len(prompt) + reply_tokens > self._context:
            raise ContextOverflow(
                f"This model's maximum context length is {self._context} tokens, and the "
                f"request needs {len(prompt)} for its prompt and {reply_tokens} for the reply."
            )

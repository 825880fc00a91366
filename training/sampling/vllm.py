"""Weights on a vLLM server behind the chat-model interface, with the local sampler's prompts."""

import asyncio
import math
import random
import re
from collections.abc import Sequence

from study.dialogue.model import Candidate, ChatMessage, Choice, Decoding, ModelError
from study.simulators.weights import Weights
from training.model.backbone import Backbone
from training.model.tokens import Turn
from training.sampling.engine import ContextOverflow
from training.sampling.programs import OptionTree
from training.sampling.sampled_model import SampledModel
from training.sampling.vllm_server import ONE_TOKEN, VllmServer

DRAWS_FOR_A_WORD = 8
_ENDS_OF_TEXT = ('"', "\n")


class VllmModel(SampledModel):
    def __init__(self, server: VllmServer, backbone: Backbone, weights: Weights) -> None:
        super().__init__(backbone.tokens)
        self.server, self.backbone, self.weights = server, backbone, weights

    @property
    def context(self) -> int:
        """The trainer's own copy of the model must be able to take a reply too."""
        server = self.server
        return int(min(self.backbone.context, server.plan.context or math.inf, server.context))

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        prompt, tree = self.tokens.prompt(messages), OptionTree(self.tokens, options)
        asked = (self._shares([*prompt, *fork], allowed) for fork, allowed in tree.forks.items())
        choice = tree.draw(await asyncio.gather(*asked), seed)
        self.tokens_used += len(prompt) + len(tree.spellings[choice.option])
        return choice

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
            self.require_room(sequence, 1)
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

    async def sample(
        self, prompt: list[int], decoding: Decoding, seed: int, stop_texts: Sequence[str] = ()
    ) -> Turn:
        self.require_room(prompt, 1)
        room = min(decoding.max_tokens, self.context - len(prompt))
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
        self.require_room(prompt, 1)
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
            turn = await self.sample(prompt, decoding, rng.getrandbits(31), _ENDS_OF_TEXT)
            if self.tokens.decode(turn.completion[:1]).removeprefix(" ").isalpha():
                break
        for index, token in enumerate(turn.completion):
            inside, *closed = re.split("|".join(_ENDS_OF_TEXT), self.tokens.decode([token]))
            if closed or token in self.tokens.stop_ids:
                return turn.completion[:index] + self.tokens.encode(inside)
        return turn.completion

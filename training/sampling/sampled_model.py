"""What the local sampler and vLLM share: a chat model that works on the trainer's own tokens."""

from abc import abstractmethod
from collections.abc import Sequence

from study.dialogue.chat_protocol import raise_if_withheld
from study.dialogue.model import ChatMessage, ChatModel, Decoding, Move, read_move, visible_text
from study.dialogue.tools import ToolSpec
from training.model.tokens import ChatTokens, Turn
from training.sampling.engine import ContextOverflow


class SampledModel(ChatModel):
    tokens_used: int = 0

    def __init__(self, tokens: ChatTokens) -> None:
        self.tokens = tokens
        # Every free-text reply and every message with calls so far, for the trainer to learn from.
        self.turns: list[Turn] = []

    @property
    @abstractmethod
    def context(self) -> int:
        """The most tokens in a prompt and its reply."""

    @abstractmethod
    async def sample(self, prompt: list[int], decoding: Decoding, seed: int) -> Turn: ...

    async def text(self, messages: Sequence[ChatMessage], decoding: Decoding, seed: int) -> str:
        return (await self.act(messages, (), decoding, seed)).text

    async def continued(
        self, messages: Sequence[ChatMessage], opening: str, decoding: Decoding, seed: int
    ) -> str:
        """Return the rest of a reply that is made to begin with `opening`."""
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
        self.require_room(prompt, decoding.max_tokens)
        written = await self._write(prompt, decoding, seed)
        move = read_move(written) if tools else Move(visible_text(written))
        was_cut_off = self.turns[-1].completion[-1] not in self.tokens.stop_ids
        if was_cut_off and not (move.text or move.calls):
            raise_if_withheld(written, "length")
        return move

    def require_room(self, prompt: list[int], reply_tokens: int) -> None:
        if len(prompt) + reply_tokens > self.context:
            raise ContextOverflow(
                f"This model's maximum context length is {self.context} tokens, and the "
                f"request needs {len(prompt)} for its prompt and {reply_tokens} for the reply."
            )

    async def _write(self, prompt: list[int], decoding: Decoding, seed: int) -> str:
        self.turns.append(turn := await self.sample(prompt, decoding, seed))
        self.tokens_used += len(turn.prompt) + len(turn.completion)
        return self.tokens.decode(turn.completion)

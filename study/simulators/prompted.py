from collections.abc import Sequence
from dataclasses import dataclass

from study.dialogue.model import ChatMessage, ChatModel, Choice, Decoding, Move
from study.dialogue.tools import ToolSpec


@dataclass(frozen=True)
class Prompted:
    """A model that plays its role from the task's prompt alone."""

    model: ChatModel
    decoding: Decoding

    @property
    def ends_chats(self) -> bool:
        return False

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        return await self.model.text(messages, self.decoding, seed)

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        return await self.model.act(messages, tools, self.decoding, seed)

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        return await self.model.choose(messages, options, seed)


def with_instruction(messages: Sequence[ChatMessage], text: str) -> list[ChatMessage]:
    system, *chat = messages
    return [ChatMessage(role="system", content=f"{system['content']}\n{text}"), *chat]

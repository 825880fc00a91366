"""The one interface to a chat model, whether it runs on a server or inside the trainer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from pydantic import Field
from typing_extensions import TypedDict

from study.dialogue.episode import StopReason
from study.documents import Document


class ChatMessage(TypedDict):
    role: Literal["system", "user", "assistant"]
    content: str


class Decoding(Document):
    temperature: float = Field(0.7, ge=0, le=2)
    top_p: float = Field(1.0, gt=0, le=1)
    max_tokens: int = Field(256, ge=1, le=32_768)


@dataclass(frozen=True)
class Choice:
    option: str
    probabilities: dict[str, float] | None


@dataclass(frozen=True)
class Candidate:
    text: str
    probability: float


class ModelError(Exception):
    """The machinery failed. The episode is missing data, and no fault of the policy."""

    def __init__(self, detail: str, reason: StopReason = StopReason.SERVER_ERROR) -> None:
        super().__init__(detail)
        self.reason = reason


class ChatModel(Protocol):
    # Prompt and reply tokens so far.
    tokens_used: int

    async def text(self, messages: Sequence[ChatMessage], decoding: Decoding, seed: int) -> str: ...

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice: ...

    async def candidates(
        self, messages: Sequence[ChatMessage], count: int, decoding: Decoding, seed: int
    ) -> list[Candidate]:
        """Return `count` replies written in one response, each of up to `max_tokens`."""
        ...


_HIDDEN_TAGS = ("think", "tool_call")
_HIDDEN_BLOCK = re.compile(rf"<({'|'.join(_HIDDEN_TAGS)})>.*?(</\1>|\Z)", re.DOTALL)
# Some templates open the reasoning block in the prompt, so only its end is in the reply.
_UNOPENED_REASONING = re.compile(r"\A.*</think>", re.DOTALL)
_MARKUP = [f"<{slash}{tag}>" for tag in _HIDDEN_TAGS for slash in ("", "/")]
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


def visible_text(raw: str, *, unfinished: bool = False) -> str:
    """Return a reply without its reasoning or tool-call markup."""
    text = _UNOPENED_REASONING.sub("", _HIDDEN_BLOCK.sub("", storable(raw)))
    text = text.replace("</tool_call>", "")
    # The end of a chunk, or the limit on tokens, can fall inside a tag.
    before, bracket, after = text.rpartition("<")
    if bracket and (after or unfinished) and any(tag.startswith(f"<{after}") for tag in _MARKUP):
        text = before
    return text.strip()


def storable(text: str) -> str:
    """Drop the characters that PostgreSQL or UTF-8 can't hold."""
    return _UNSTORABLE.sub("", text)

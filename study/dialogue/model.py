"""The one interface to a chat model, whether it runs on a server or inside the trainer."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count
from typing import Annotated, Any, Literal, NotRequired, Protocol, cast
from uuid import uuid4

from pydantic import Field
from typing_extensions import TypedDict

from study.common.documents import Document, Label
from study.common.errors import UserError
from study.dialogue.episode import AGENT, Called, Event, Said, StopReason, ToolCall
from study.dialogue.tools import ToolSpec, parsed_arguments


class ChatMessage(TypedDict):
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    tool_calls: NotRequired[list[dict[str, Any]]]
    tool_call_id: NotRequired[str]


class Decoding(Document):
    temperature: Annotated[float, Label("Temperature", required=False)] = Field(0.7, ge=0, le=2)
    top_p: Annotated[float, Label("Top-p", required=False)] = Field(1.0, gt=0, le=1)
    max_tokens: Annotated[int, Label("Most tokens in a reply", required=False)] = Field(
        256, ge=1, le=32_768
    )


@dataclass(frozen=True)
class Move:
    """What a model that has tools sends: words, calls, or both."""

    text: str
    calls: tuple[ToolCall, ...] = ()
    # See `Called.echo`.
    echo: str = field(default="", repr=False, compare=False)


@dataclass(frozen=True)
class Choice:
    option: str
    probabilities: dict[str, float] | None


@dataclass(frozen=True)
class Candidate:
    text: str
    probability: float


class ModelError(Exception):
    """The model gave no reply, through no fault of the policy. `reason` says why."""

    def __init__(self, detail: str, reason: StopReason = StopReason.SERVER_ERROR) -> None:
        super().__init__(detail)
        self.reason = reason


class OutOfQuota(ModelError, UserError):
    """The provider will take no more requests for now, so a panel or a run stops at once."""

    LEAD = "A model's provider takes no more requests"

    def __init__(self, refusal: str) -> None:
        self.advice = (
            f"It says “{refusal.rstrip('.')}”. Add credit or raise the account's limits, or try "
            "again later."
        )
        super().__init__(f"{self.LEAD}. {self.advice}")


class ChatModel(Protocol):
    @property
    def tokens_used(self) -> int:
        """Prompt and reply tokens so far."""

    async def text(self, messages: Sequence[ChatMessage], decoding: Decoding, seed: int) -> str: ...

    async def act(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ToolSpec],
        decoding: Decoding,
        seed: int,
    ) -> Move: ...

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice: ...

    async def candidates(
        self, messages: Sequence[ChatMessage], count: int, decoding: Decoding, seed: int
    ) -> list[Candidate]:
        """Return `count` replies written in one response, each of up to `max_tokens`."""
        ...


_conversation: ContextVar[str | None] = ContextVar("conversation", default=None)


@contextmanager
def in_conversation(id: str) -> Iterator[None]:
    """Requests made in this block carry the id, so that an agent with memory has a thread."""
    token = _conversation.set(id)
    try:
        yield
    finally:
        _conversation.reset(token)


def conversation_id() -> str:
    """Outside a conversation, each request stands alone."""
    return _conversation.get() or uuid4().hex


def with_user_text(messages: Sequence[ChatMessage], text: str) -> list[ChatMessage]:
    """Add the other side's text, keeping the strict alternation that some templates need."""
    if messages and messages[-1]["role"] == "user":
        *earlier, last = messages
        return [*earlier, ChatMessage(role="user", content=f"{last['content']}\n\n{text}")]
    return [*messages, ChatMessage(role="user", content=text)]


def chat_messages(
    events: Sequence[Event],
    role: str = AGENT,
    *,
    opening: Sequence[ChatMessage] = (),
    name_speakers: bool = False,
) -> list[ChatMessage]:
    """Return the conversation from one role's side, after any opening messages."""
    messages, numbers = list(opening), count(1)
    for event in events:
        if isinstance(event, Called) and event.role == role:
            messages += _call_messages(event, numbers)
        elif isinstance(event, Said) and event.text and event.role == role:
            messages.append(ChatMessage(role="assistant", content=event.text))
        elif isinstance(event, Said) and event.text:
            speaker = f"{event.role}: " if name_speakers else ""
            messages = with_user_text(messages, speaker + event.text)
    return messages


def _call_messages(event: Called, numbers: Iterator[int]) -> list[ChatMessage]:
    # Our own ids are the same in training and with people, and have the nine characters that
    # some templates insist on.
    ids = [f"call{next(numbers):05}" for _ in event.calls]
    calls: list[dict[str, Any]] = [
        {
            "id": id,
            "type": "function",
            # Servers refuse a history with a broken call in it, so only its result shows the fault.
            "function": {
                "name": call.name
                if re.fullmatch(r"[\w-]{1,64}", call.name, re.ASCII)
                else "unknown",
                "arguments": call.arguments if parsed_arguments(call.arguments) else "{}",
            },
        }
        for id, call in zip(ids, event.calls, strict=True)
    ]
    echo = json.loads(event.echo) if event.echo else {}
    for call, own in zip(calls, echo.pop("tool_calls", ()), strict=False):
        call |= own
    results = (
        ChatMessage(role="tool", tool_call_id=call["id"], content=result.text)
        for call, result in zip(calls, event.results, strict=True)
    )
    message = echo | {"role": "assistant", "content": event.text, "tool_calls": calls}
    return [cast(ChatMessage, message), *results]


_HIDDEN_TAGS = ("think", "thinking", "tool_call", "tool_response")
_HIDDEN_BLOCK = re.compile(rf"<({'|'.join(_HIDDEN_TAGS)})>.*?(</\1>|\Z)", re.DOTALL)
_REASONING = re.compile(r"<(think|thinking)>.*?(</\1>|\Z)", re.DOTALL)
# Some templates open the reasoning block in the prompt, so only its end is in the reply.
_UNOPENED_REASONING = re.compile(r"\A.*</think(ing)?>", re.DOTALL)
REASONING_TAG = re.compile(r"<(/?)think(?:ing)?>")
_MARKUP = [f"<{slash}{tag}>" for tag in _HIDDEN_TAGS for slash in ("", "/")]
# How other families of model begin a call, and a call that has lost its opening tag.
_OTHER_CALL = re.compile(r'\[TOOL_CALLS\]|<\|python_tag\|>|(?=<function=)|(?=\{\s*"name"\s*:)')
_OPENING_CALL = re.compile(r'(\{\s*("\w*"?\s*)?|<[\w|]*|\[[A-Z_]*)\Z')
_TOOL_RESPONSE = re.compile(r"<tool_response>.*?(</tool_response>|\Z)", re.DOTALL)
_UNSTORABLE = re.compile(r"[\x00\ud800-\udfff]")


def _without_reasoning(raw: str) -> str:
    """This comes first, since a tag that reasoning only mentions would swallow its closing one."""
    return _UNOPENED_REASONING.sub("", _REASONING.sub("", raw))


def visible_text(raw: str, *, unfinished: bool = False) -> str:
    """Return a reply without its reasoning or tool-call markup."""
    if "<" not in raw:
        return storable(raw).strip()
    text = _HIDDEN_BLOCK.sub("", _without_reasoning(storable(raw)))
    text = text.replace("</tool_call>", "")
    # The end of a chunk, or the limit on tokens, can fall inside a tag.
    before, bracket, after = text.rpartition("<")
    if bracket and (after or unfinished) and any(tag.startswith(f"<{after}") for tag in _MARKUP):
        text = before
    return text.strip()


def read_move(raw: str, *, unfinished: bool = False) -> Move:
    """Read the reply of a model that has tools. A call in any form is never taken for words."""
    raw = _TOOL_RESPONSE.sub("", _without_reasoning(raw))
    if "<tool_call>" not in raw and (other := _OTHER_CALL.search(raw)):
        raw = f"{raw[: other.start()]}<tool_call>{raw[other.end() :]}"
    text = visible_text(raw, unfinished=unfinished)
    if unfinished:
        # What has come so far may yet turn out to be the start of a call.
        text = _OPENING_CALL.sub("", text)
    return Move(text, written_calls(raw))


def written_calls(raw: str) -> tuple[ToolCall, ...]:
    """Return the calls in a reply's markup. A broken one is kept, and becomes a tool error."""
    blocks = _HIDDEN_BLOCK.finditer(_UNOPENED_REASONING.sub("", storable(raw)))
    bodies = [
        block[0].removeprefix("<tool_call>").removesuffix("</tool_call>").strip()
        for block in blocks
        if block[1] == "tool_call"
    ]
    return tuple(map(_written_call, bodies))


def _written_call(body: str) -> ToolCall:
    if (parsed := parsed_arguments(body)) and isinstance(name := parsed.get("name"), str):
        arguments = parsed.get("arguments", {})
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        return ToolCall(storable(name), storable(written))
    named = re.search(r'"name"\s*:\s*"(\w+)"', body)
    return ToolCall(named[1] if named else "", body)


def storable(text: str) -> str:
    """Drop the characters that PostgreSQL or UTF-8 can't hold."""
    return _UNSTORABLE.sub("", text)

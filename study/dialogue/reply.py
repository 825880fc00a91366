"""Puts a reply together from what a server sends, and keeps its reasoning out of the text."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from study.dialogue.chat_protocol import StreamedCalls
from study.dialogue.episode import ToolCall
from study.dialogue.model import REASONING_TAG, ModelError, Move, read_move, visible_text

# A reply may be this long for each of its `max_tokens`. Real text has about four to a token.
MAX_CHARACTERS_A_TOKEN, LEAST_REPLY_LIMIT = 64, 16_384
MAX_NAME_CHARACTERS = 200
MAX_ECHO_CHARACTERS = 1_000_000


@dataclass
class Reply:
    text: str = ""
    model: str | None = None
    finish_reason: str | None = None
    logprobs: list[Any] = field(default_factory=list)
    calls: tuple[ToolCall, ...] = ()
    # All that was written, with any reasoning and markup.
    raw: str = ""
    # Whether there was reasoning that `raw` has no tag for.
    reasoned: bool = False
    # See `Called.echo`.
    echo: str = field(default="", repr=False)

    @property
    def move(self) -> Move:
        return Move(self.text, self.calls, self.echo)

    @property
    def is_half_tagged(self) -> bool:
        """Its reasoning has only a closing tag, so the endpoint needs `starts_in_reasoning`."""
        return bool((first := REASONING_TAG.search(self.raw)) and first[1])


class ReplyReader:
    def __init__(self, max_tokens: int, *, has_tools: bool, is_held: bool) -> None:
        self._max_tokens, self._has_tools, self._is_held = max_tokens, has_tools, is_held
        self._limit = max(MAX_CHARACTERS_A_TOKEN * max_tokens, LEAST_REPLY_LIMIT)
        self._reply, self._calls, self._refused = Reply(), StreamedCalls(), False
        # `_start` is where a held reply's reasoning ended.
        self._reasoned_characters = self._start = 0
        # The reasoning that some servers want back with a call, under the names that they use.
        self._echo: dict[str, Any] = {}
        # Some servers send running totals with every chunk, so only the last counts.
        self.usage: dict[str, Any] = {}
        self.shown = ""

    @property
    def characters(self) -> int:
        return len(self._reply.raw) + self._reasoned_characters + self._calls.characters

    @property
    def is_finished(self) -> bool:
        return self._reply.finish_reason not in (None, "abort", "error")

    def add(self, chunk: Mapping[str, Any]) -> None:
        """Take a chunk of a stream, or the whole of a reply that was not streamed."""
        reply = self._reply
        if (model := chunk.get("model")) != reply.model:
            reply.model = _name(model) or reply.model
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk.get("choices") or ():
            if reason := choice.get("finish_reason"):
                reply.finish_reason = _name(reason)
            if logprobs := choice.get("logprobs"):
                reply.logprobs += logprobs.get("content") or ()
            if delta := choice.get("delta"):
                self._add_delta(delta)
            elif "delta" not in choice and (message := choice.get("message")):
                calls = enumerate(message.get("tool_calls") or ())
                self._add_delta(message | {"tool_calls": [one | {"index": n} for n, one in calls]})
                reply.finish_reason = reply.finish_reason or "stop"
        if len(reply.raw) + self._calls.characters > self._limit:
            raise ModelError(
                f"the server ignored max_tokens = {self._max_tokens}, and its reply passed the "
                f"limit of {self._limit:,} characters"
            )

    def _add_delta(self, delta: Mapping[str, Any]) -> None:
        if isinstance(content := delta.get("content") or "", str):
            self._reply.raw += content
        else:
            for part in content:
                # Only what is known to be words is shown, whatever the other types may be.
                if part["type"] == "text":
                    self._reply.raw += part["text"]
                else:
                    self._reasoned_characters += 1
        # Nearly every delta has nothing else.
        if content and len(delta) == 1:
            return
        self._reasoned_characters += len(delta.get("reasoning") or "")
        if (reasoning := delta.get("reasoning_content")) is not None:
            self._reasoned_characters += len(reasoning)
            self._echo["reasoning_content"] = self._echo.get("reasoning_content", "") + reasoning
        for detail in delta.get("reasoning_details") or ():
            self._reasoned_characters += 1
            _add_detail(self._echo.setdefault("reasoning_details", []), detail)
        self._refused |= bool(delta.get("refusal"))
        if pieces := delta.get("tool_calls"):
            self._calls.add(pieces)

    def so_far(self) -> str:
        """Return what a person may see of the unfinished reply."""
        raw = "" if self._in_reasoning() else self._reply.raw[self._start :]
        if not self._has_tools:
            self.shown = visible_text(raw, unfinished=True)
        else:
            # Words that come with a call are not sent to the user.
            move = read_move(raw, unfinished=True)
            self.shown = "" if self._calls.characters or move.calls else move.text
        return self.shown

    def reply(self) -> Reply:
        reply = self._reply
        is_cut_off = self._in_reasoning() and reply.finish_reason not in ("stop", "tool_calls")
        raw = "" if is_cut_off else reply.raw[self._start :]
        move = read_move(raw) if self._has_tools else Move(visible_text(raw))
        reply.text, reply.reasoned = move.text, is_cut_off or bool(self._reasoned_characters)
        reply.calls = self._calls.joined_with(move.calls) if self._has_tools else ()
        reply.finish_reason = "refusal" if self._refused else reply.finish_reason
        reply.echo = self._echoed() if reply.calls else ""
        return reply

    def _echoed(self) -> str:
        # A detail may name its call, and otherwise our own ids are the same as in training.
        calls = self._calls.echoes(with_ids="reasoning_details" in self._echo)
        echo = self._echo | ({"tool_calls": calls} if any(calls) else {})
        if len(written := json.dumps(echo)) > MAX_ECHO_CHARACTERS:
            raise ModelError(f"a call's reasoning passed {MAX_ECHO_CHARACTERS:,} characters")
        return written if echo else ""

    def _in_reasoning(self) -> bool:
        if self._is_held:
            closings = (tag.end() for tag in REASONING_TAG.finditer(self._reply.raw) if tag[1])
            self._start = next(closings, 0)
            self._is_held = not self._start
        return self._is_held


def _add_detail(details: list[dict[str, Any]], piece: Mapping[str, Any]) -> None:
    """OpenRouter streams a block of reasoning in pieces, and its signature is for the whole."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = details[-1] if details else {}
    if key and all(last.get(name) == piece.get(name) for name in ("type", "index")):
        words = (last.get(key) or "") + (piece.get(key) or "")
        last |= {name: value for name, value in piece.items() if value} | {key: words}
    else:
        details.append(dict(piece))


def _name(sent: object) -> str | None:
    """A server's names are stored with each reply, so they have a limit too."""
    return str(sent)[:MAX_NAME_CHARACTERS] if sent else None

"""Turns chat messages into token ids and back."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

from jinja2 import TemplateError

from study.common.errors import UserError
from study.dialogue.episode import ToolCall
from study.dialogue.model import ChatMessage, ModelError, storable, written_calls
from study.dialogue.tools import ToolSpec
from training.model.tool_prompts import MARKUP, TemplateMessage, folded, for_template, with_strings

# For a base model, such as GPT-2, that has no template of its own.
PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role == 'system' %}{{ message.content + '\n' }}"
    "{% elif message.role == 'user' %}{{ 'Them: ' + message.content + '\n' }}"
    "{% else %}{{ 'You: ' + message.content + eos_token }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}You:{% endif %}"
)
_PLAIN_SPEAKER = re.compile(r"^(You|Them):", re.MULTILINE)
_TAG = re.compile(r"<\S+>|\[\S+\]")


@dataclass
class Turn:
    """A reply as the very tokens that were sampled."""

    prompt: list[int]
    completion: list[int] = field(default_factory=list)
    # Both at the sampling temperature, before any top-p cut.
    logprobs: list[float] = field(default_factory=list)
    entropies: list[float] = field(default_factory=list)
    # For a choice: the only tokens that could be drawn at each place.
    among: list[list[int]] = field(default_factory=list)


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    # Comparing slices runs in C, so halving beats a loop over the tokens.
    low, high = 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if first[low:middle] == second[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


class ChatTokens:
    def __init__(self, tokenizer: Any, stop_ids: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        self.stop_ids = frozenset([*stop_ids, tokenizer.eos_token_id])
        added = tokenizer.added_tokens_decoder
        special = {id: token.content for id, token in added.items() if token.special}
        self._control_tokens = list(special.values())
        self._unspoken = {id for id, content in special.items() if content not in MARKUP}
        # Some tokenizers have tokens for their tool markup, and don't mark them as special.
        tags = [token.content for token in added.values() if _TAG.fullmatch(token.content)]
        self._tool_tokens = list(dict.fromkeys([*self._control_tokens, *MARKUP, *tags]))

    @cached_property
    def words(self) -> list[int]:
        """The tokens that are letters, but for a leading space."""
        every = range(len(self._tokenizer))
        return [token for token in every if self.decode([token]).removeprefix(" ").isalpha()]

    @cached_property
    def template_has_tools(self) -> bool:
        """Whether the template shows tools and results, and writes calls as we read them."""
        calls = tuple(ToolCall("probe_tool", f'{{"key": "{key}"}}') for key in "ab")
        parameters = {"type": "object", "properties": {"key": {"type": "string"}}, "required": []}
        function = {"name": "probe_tool", "description": "Probe purpose", "parameters": parameters}
        messages = [
            ChatMessage(role="system", content="Probe prompt"),
            ChatMessage(role="user", content="Probe question"),
            _assistant("", calls),
            ChatMessage(role="tool", tool_call_id="call00001", content="First result"),
            ChatMessage(role="tool", tool_call_id="call00002", content="Second result"),
        ]
        try:
            text = self._apply(
                [for_template(message) for message in messages],
                [{"type": "function", "function": function}],
                open_reply=True,
            )
        except (TemplateError, TypeError, ValueError):
            return False
        shown = ("Probe prompt", "Probe purpose", "First result", "Second result")
        # The template's own instructions may hold an example of a call.
        turn = text.partition("Probe question")[2].partition("First result")[0]
        return all(part in text for part in shown) and written_calls(turn) == calls

    def prompt(self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec] = ()) -> list[int]:
        try:
            return self.encode(self._render(messages, tools, open_reply=True))
        except (TemplateError, RecursionError) as error:
            raise ModelError(f"The model's chat template refused the messages: {error}.") from None

    def reply(
        self, text: str, calls: Sequence[ToolCall] = (), tools: Sequence[ToolSpec] = ()
    ) -> list[int]:
        """Return the tokens that a model emits to say `text`, make `calls` and stop."""
        opening, rest = self._turn(text, calls, tools)
        before, whole = self.encode(opening), self.encode(opening + rest)
        # Encoded by itself, the rest would gain a leading space from a SentencePiece tokenizer.
        tokens = whole[len(before) :] if whole[: len(before)] == before else self.encode(rest)
        for index, token in enumerate(tokens):
            if token in self.stop_ids:
                return tokens[: index + 1]
        raise self._unusable("ends a turn with none of the model's stop tokens")

    def check_template(self) -> None:
        """Refuse a template whose generation prompt is not a prefix of the finished turn."""
        # A template that refuses these messages says so when it is given real ones.
        with suppress(TemplateError):
            self._turn("Hello.")

    def opened(self, messages: Sequence[ChatMessage], opening: str) -> list[int]:
        return self.prompt(messages) + self.reply(opening)[:-1]

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def decode(self, tokens: Sequence[int]) -> str:
        """Drop the special tokens, but for those that mark a call or reasoning."""
        return str(self._tokenizer.decode([one for one in tokens if one not in self._unspoken]))

    def _turn(
        self, text: str, calls: Sequence[ToolCall] = (), tools: Sequence[ToolSpec] = ()
    ) -> tuple[str, str]:
        """Return a prompt, and what the template adds to it when the reply is finished."""
        asked = [ChatMessage(role="user", content="?")]
        # A template would take what precedes these tags for reasoning, and move or drop it.
        said = _assistant(_as_text(text, ("<think>", "</think>")), calls)
        opening = self._render(asked, tools, open_reply=True)
        whole = self._render([*asked, said], tools)
        if not whole.startswith(opening):
            extra = opening[shared_length(opening, whole) :]
            raise self._unusable(
                f"has {extra[:60]!r} in its generation prompt, and not in a finished turn"
            )
        return opening, whole[len(opening) :]

    def _unusable(self, fault: str) -> UserError:
        return UserError(
            f"The chat template of {self._tokenizer.name_or_path or 'the model'} {fault}, so the "
            "tokens of a given reply can't be worked out. Use another model, or a copy of this "
            "one in a folder, with its chat template corrected. A simulator or an arm can also "
            "use it through an `endpoint`."
        )

    def _render(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ToolSpec],
        *,
        open_reply: bool = False,
    ) -> str:
        turns = [for_template(message) for message in messages]
        if not tools and not any(one["role"] == "tool" or "tool_calls" in one for one in turns):
            for turn in turns:
                turn["content"] = _as_text(turn["content"], self._control_tokens)
            return self._apply(turns, (), open_reply=open_reply)
        turns, tools = with_strings([turns, list(tools)], self._as_text_beside_tools)
        if tools and self.template_has_tools:
            return self._apply(turns, tools, open_reply=open_reply)
        return self._apply(folded(turns, tools), (), open_reply=open_reply)

    def _apply(
        self, turns: list[TemplateMessage], tools: Sequence[ToolSpec], *, open_reply: bool
    ) -> str:
        return str(
            self._tokenizer.apply_chat_template(
                turns,
                tools=list(tools) or None,
                tokenize=False,
                add_generation_prompt=open_reply,
                enable_thinking=False,
            )
        )

    def _as_text_beside_tools(self, content: str) -> str:
        # An escape in a call's JSON can spell a character that the tokenizer refuses.
        content = _as_text(storable(content), self._tool_tokens)
        if self._tokenizer.chat_template == PLAIN_TEMPLATE:
            return _PLAIN_SPEAKER.sub(r"> \1 :", content)
        return content


def _as_text(content: str, tokens: Sequence[str]) -> str:
    # A typed control token must not end the person's turn and start another role's.
    for token in tokens:
        content = content.replace(token, f"{token[0]} {token[1:]}")
    return content


def _assistant(text: str, calls: Sequence[ToolCall]) -> ChatMessage:
    described = [
        {"id": f"call{number:05}", "type": "function", "function": asdict(call)}
        for number, call in enumerate(calls, 1)
    ]
    return ChatMessage(role="assistant", content=text, tool_calls=described)

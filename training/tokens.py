"""Turns chat messages into token ids and back."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from study.dialogue.model import ChatMessage

# For a base model, such as GPT-2, that has no template of its own.
PLAIN_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role == 'system' %}{{ message.content + '\n' }}"
    "{% elif message.role == 'user' %}{{ 'Them: ' + message.content + '\n' }}"
    "{% else %}{{ 'You: ' + message.content + eos_token }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}You:{% endif %}"
)


class ChatTokens:
    def __init__(self, tokenizer: Any, stop_ids: Sequence[int]) -> None:
        self._tokenizer = tokenizer
        tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
        self.stop_ids = frozenset([*stop_ids, tokenizer.eos_token_id])
        added = tokenizer.added_tokens_decoder.values()
        self._control_tokens = [token.content for token in added if token.special]

    @cached_property
    def words(self) -> list[int]:
        """The tokens that are letters, but for a leading space."""
        every = range(len(self._tokenizer))
        return [token for token in every if self.decode([token]).removeprefix(" ").isalpha()]

    def prompt(self, messages: Sequence[ChatMessage]) -> list[int]:
        return self.encode(self._render(messages, open_reply=True))

    def reply(self, text: str) -> list[int]:
        """Return the tokens that a model emits to say `text` and stop."""
        asked = [ChatMessage(role="user", content="?")]
        opening = self._render(asked, open_reply=True)
        whole = self._render([*asked, ChatMessage(role="assistant", content=text)])
        tokens = self.encode(whole.removeprefix(opening))
        stop = next(index for index, token in enumerate(tokens) if token in self.stop_ids)
        return tokens[: stop + 1]

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False))

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))

    def _render(self, messages: Sequence[ChatMessage], *, open_reply: bool = False) -> str:
        inert = [{**message, "content": self._as_text(message["content"])} for message in messages]
        return str(
            self._tokenizer.apply_chat_template(
                inert, tokenize=False, add_generation_prompt=open_reply, enable_thinking=False
            )
        )

    def _as_text(self, content: str) -> str:
        # A typed control token must not end the person's turn and start another role's.
        for token in self._control_tokens:
            content = content.replace(token, f"{token[0]} {token[1:]}")
        return content

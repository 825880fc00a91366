"""Lays out tools, calls and results for a chat template, whether or not it knows of tools."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from study.dialogue.model import ChatMessage
from study.dialogue.tools import ToolSpec, parsed_arguments

# As transformers takes one: a call's arguments are an object, and not JSON text.
TemplateMessage = dict[str, Any]

MARKUP = [
    f"<{slash}{tag}>"
    for tag in ("tool_call", "tool_response", "tools", "think")
    for slash in ("", "/")
]
INSTRUCTIONS = """\
You have these tools, one on each line:
<tools>
{tools}
</tools>
To use one, write <tool_call>{{"name": "its name", "arguments": {{"a parameter": "its value"}}}}\
</tool_call>. The user sees no part of a message that has a call in it. Each result comes back \
to you in <tool_response> tags."""


def for_template(message: ChatMessage) -> TemplateMessage:
    if not message.get("tool_calls"):
        return {key: value for key, value in message.items() if key != "tool_calls"}
    calls = [call | {"function": _with_object(call["function"])} for call in message["tool_calls"]]
    return {**message, "tool_calls": calls}


def with_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Return JSON data with each of its strings changed, keys included."""
    if isinstance(value, dict):
        return {change(key): with_strings(one, change) for key, one in value.items()}
    if isinstance(value, list):
        return [with_strings(one, change) for one in value]
    return change(value) if isinstance(value, str) else value


def folded(messages: Sequence[TemplateMessage], tools: Sequence[ToolSpec]) -> list[TemplateMessage]:
    """Return the same conversation in system, user and assistant turns of plain text."""
    turns: list[TemplateMessage] = []
    for message in messages:
        role, parts = message["role"], [message["content"]]
        if role == "tool":
            role, parts = "user", [f"<tool_response>{message['content']}</tool_response>"]
        for call in message.get("tool_calls", ()):
            parts.append(f"<tool_call>{_json(call['function'])}</tool_call>")
        # Some templates insist that the two sides alternate.
        if role == "user" and turns and turns[-1]["role"] == "user":
            parts.insert(0, turns.pop()["content"])
        turns.append({"role": role, "content": "\n".join(filter(None, parts))})
    if tools:
        listed = INSTRUCTIONS.format(tools="\n".join(_json(tool["function"]) for tool in tools))
        own = [turns.pop(0)["content"]] if turns[0]["role"] == "system" else []
        turns.insert(0, {"role": "system", "content": "\n\n".join([*own, listed])})
    return turns


def _with_object(function: dict[str, Any]) -> dict[str, Any]:
    return {"name": function["name"], "arguments": parsed_arguments(function["arguments"]) or {}}


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)

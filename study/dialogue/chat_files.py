"""Reads conversations in OpenAI's chat format, one on each line of a file."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from study.common.errors import UserError
from study.common.text import decode
from study.dialogue.episode import AGENT, USER, ToolCall
from study.dialogue.model import Move

# The version of a study's export, whose transcripts.jsonl is such a file.
EXPORT_FORMAT = 1

_SPEAKERS = {"assistant": AGENT, "user": USER}
# Prompts are not scored, and a recorded result is not trusted: each call is run again.
_IGNORED_ROLES = ("system", "developer", "tool", "function")
_PARTS_WITH_WORDS = ("text", "refusal")


@dataclass(frozen=True)
class Line:
    place: str
    number: int
    text: str


def read_lines(path: Path) -> list[Line]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"Can't read {path}: {error.strerror}. Check the path.") from None
    try:
        # A bad byte in UTF-8 becomes a lone surrogate, and spoils only its own line.
        text = decode(content, errors="surrogateescape").text
    except UnicodeDecodeError:
        raise UserError(f"{path} is not text. Give a JSON Lines file in UTF-8.") from None
    if re.fullmatch(r"\s*(\[\s*\]\s*)?", text):
        raise UserError(f"{path} is empty. Give a file with one transcript on each line.")
    with suppress(ValueError, RecursionError):
        whole = json.loads(text)
        # A JSON array, or one indented object, is read as if it had been written in lines.
        if isinstance(whole, list) or "\n" in text.strip():
            listed = whole if isinstance(whole, list) else [whole]
            written = (json.dumps(one, ensure_ascii=False) for one in listed)
            return [Line(f"Transcript {n}", n, one) for n, one in enumerate(written, start=1)]
    # Not splitlines(), which also breaks at characters that a JSON string may hold. Files that
    # were joined keep a byte-order mark at each seam.
    lines = (line.removeprefix("\ufeff") for line in re.split(r"\r*\n|\r", text))
    return [Line(f"Line {n}", n, line) for n, line in enumerate(lines, start=1) if line.strip()]


def read_fields(line: Line, *, beside: str, listed: str = "messages") -> dict[str, Any]:
    """Return the line's object, which has a list under `listed`, and an `id` that is usable."""
    if re.search(r"[\udc80-\udcff]", line.text):
        raise UserError("This holds bytes that are not UTF-8. Save the file again as UTF-8.")
    try:
        fields = json.loads(line.text, parse_constant=lambda _: None)
    except (ValueError, RecursionError) as error:
        at = f" at column {error.colno}" if isinstance(error, json.JSONDecodeError) else ""
        raise UserError(f"This is not valid JSON{at}. Put one whole object on a line.") from None
    if not isinstance(fields, dict) or not isinstance(fields.get(listed), list):
        raise UserError(f"Give an object with `{beside}` and a list of `{listed}`.")
    names = (fields.get("id"), fields.get("participant"), line.number)
    name = next(one for one in names if one is not None)
    if not isinstance(name, str | int):
        raise UserError("`id` must be text or a whole number.")
    return fields | {"id": name}


def read_moves(messages: list[object]) -> list[tuple[str, Move]]:
    moves = []
    for position, message in enumerate(messages, start=1):
        try:
            moves += _moves(message)
        except UserError as error:
            raise UserError(f"Message {position}: {error}") from None
    return moves


def role_of(message: object) -> str:
    role = message.get("role") if isinstance(message, dict) else None
    return role.strip().lower() if isinstance(role, str) else ""


def _moves(message: object) -> list[tuple[str, Move]]:
    role = role_of(message)
    if not isinstance(message, dict) or role not in (*_SPEAKERS, *_IGNORED_ROLES):
        raise UserError("give an object whose `role` is user, assistant, tool or system.")
    calls = _calls(message)
    if calls and role != "assistant":
        raise UserError("only the assistant can call tools.")
    if role in _IGNORED_ROLES:
        return []
    return [(_SPEAKERS[role], Move(message_text(message.get("content")), calls))]


def message_text(content: object) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    # A part of another kind may be a call, and to skip it would score the agent as idle.
    if isinstance(content, list) and all(map(_has_words, content)):
        return "\n".join(part[part["type"]] for part in content)
    raise UserError("`content` must be text, null or text parts. Put calls in `tool_calls`.")


def _has_words(part: Any) -> bool:
    return (
        isinstance(part, dict)
        and part.get("type") in _PARTS_WITH_WORDS
        and isinstance(part.get(part["type"]), str)
    )


def _calls(message: dict[str, Any]) -> tuple[ToolCall, ...]:
    for key, value in message.items():
        if value and key != "tool_calls" and re.fullmatch(r"\s*tool.?calls?\s*", key, re.I):
            raise UserError(f"write `tool_calls`, not {key!r}.")
    older = message.get("function_call")
    calls = message.get("tool_calls") or ([older] if older else [])
    if not isinstance(calls, list):
        raise UserError("`tool_calls` must be a list.")
    return tuple(map(_call, calls))


def _call(call: object) -> ToolCall:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise UserError("each call needs a `function` with its `name`.")
    if "arguments" not in function and function.keys() - {"name", "id", "type"}:
        raise UserError("put a call's arguments under `arguments`.")
    # Broken arguments are the agent's mistake and not the file's, so they become a tool error.
    arguments = function.get("arguments")
    written = arguments if isinstance(arguments, str | None) else json.dumps(arguments)
    return ToolCall(function["name"], written or "")

"""The parts of the chat protocol beyond plain text: refusals, structured replies and calls."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from study.dialogue.episode import StopReason, ToolCall
from study.dialogue.model import (
    REASONING_TAG,
    Candidate,
    Choice,
    ModelError,
    storable,
    visible_text,
)
from study.dialogue.tools import parsed_arguments

# No standard covers the wording of these errors.
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|maximum (model|prompt) length|max_new_tokens. must be"
    r"|(prompt|input) is too long|input token(s| count .*) exceed|reduce the length of the mess",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content[ _](filter|policy|management policy)", re.IGNORECASE)
# The type of a Python arm's error, whose names and words are the researcher's own.
FUNCTION_FAILED = "function_failed"
# By the finish reason of a reply that the model did not end itself.
CUT_BY = {
    "length": StopReason.REASONING_BUDGET,
    "content_filter": StopReason.CONTENT_FILTER,
    "refusal": StopReason.REFUSAL,
    "model_length": StopReason.CONTEXT_LIMIT,
    "model_context_window_exceeded": StopReason.CONTEXT_LIMIT,
}


def reason_in(error: str) -> StopReason:
    """Read the whole of a server's error, since some name the cause only in a code."""
    if FUNCTION_FAILED in error:
        return StopReason.SERVER_ERROR
    if _TOO_LONG.search(error):
        return StopReason.CONTEXT_LIMIT
    return StopReason.CONTENT_FILTER if _FILTERED.search(error) else StopReason.SERVER_ERROR


def raise_if_withheld(raw: str, finish_reason: str | None, *, reasoned: bool = False) -> None:
    """Call this for a reply with no words or calls. If it returns, the model chose to say none."""
    reason = CUT_BY.get(finish_reason or "")
    # Hosted models hide their reasoning, so for them the budget goes with nothing written at all.
    if (
        reason is StopReason.REASONING_BUDGET
        and raw
        and not (reasoned or REASONING_TAG.search(raw))
    ):
        return
    if reason:
        raise ModelError(reason.meaning, reason)


def choice_format(options: Sequence[str]) -> dict[str, Any]:
    return _response_format("choice", _object(choice={"type": "string", "enum": list(options)}))


def candidates_format(count: int) -> dict[str, Any]:
    item = _object(text={"type": "string"}, probability={"type": "number"})
    replies = {"type": "array", "items": item, "minItems": count, "maxItems": count}
    return _response_format("replies", _object(replies=replies))


def read_choice(text: str, logprobs: Sequence[Any], options: Sequence[str]) -> Choice:
    answer, around = text, ""
    if "{" in text:
        found, around = _json_in(text)
        answer = found["choice"]
    option = _option_named(answer, options)
    said = {_bare(word) for word in re.findall(r"-?\d*\.?\d+|\w+", around)}
    if text.count('"choice"') > 1 or said & {_bare(one) for one in options if one != option}:
        raise ValueError("it names more than one option")
    for position in logprobs:
        top = {one["token"]: one["logprob"] for one in position.get("top_logprobs") or []}
        # Only where each option is a single token do these add up to its probability.
        if position["token"] == option and top.keys() >= set(options):
            shares = {one: math.exp(top[one]) for one in options}
            return Choice(option, {one: p / sum(shares.values()) for one, p in shares.items()})
    return Choice(option, None)


def read_candidates(text: str, count: int) -> list[Candidate]:
    found, _ = _json_in(text)
    listed = [
        Candidate(visible_text(one["text"]), float(one["probability"]))
        for one in (found if isinstance(found, list) else found["replies"])
    ]
    if len(listed) != count or not all(0 <= one.probability < math.inf for one in listed):
        raise ValueError(f"expected {count} replies, each with a probability")
    return listed


def _json_in(text: str) -> tuple[Any, str]:
    """Return the JSON, and any fence or words around it from a model that no schema holds."""
    if not (start := re.search(r'\{\s*"|\[\s*\{', text)):
        raise ValueError("there is no JSON in it")
    found, end = json.JSONDecoder().raw_decode(text, start.start())
    if "{" in text[end:]:
        raise ValueError("it holds more than one answer")
    return found, f"{text[: start.start()]} {text[end:]}"


def _option_named(answer: object, options: Sequence[str]) -> str:
    """The answer must be an option and no more: "not yes" names one too."""
    if answer in options:
        return str(answer)
    bare = _bare(re.sub(r"^```\w*\n", "", str(answer)))
    if len(named := [one for one in options if _bare(one) == bare]) != 1:
        raise ValueError(f"{answer!r:.80} is not one of the options")
    return named[0]


def _bare(answer: str) -> str | float:
    text = answer.lstrip(" \n`*\"'$£").rstrip(" \n`*\"'.!").casefold()
    return float(text) if re.fullmatch(r"-?\d*\.?\d+", text) else text


def _response_format(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


@dataclass
class _Partial:
    id: str | None
    name: str = ""
    arguments: str = ""
    extra_content: Any = None


class StreamedCalls:
    """Joins the pieces of a stream's tool calls, which may be interleaved."""

    def __init__(self) -> None:
        self.characters = 0
        self._calls: list[tuple[int, _Partial]] = []
        self._open: dict[int, _Partial] = {}

    def add(self, pieces: Iterable[Mapping[str, Any]]) -> None:
        for piece in pieces:
            index, id = int(piece.get("index") or 0), piece.get("id")
            function, call = piece.get("function") or {}, self._open.get(index)
            # Some hosted APIs give every call the same index, and tell them apart by id.
            if call is None or (id and call.id and id != call.id and function.get("name")):
                call = self._open[index] = _Partial(id)
                self._calls.append((index, call))
            arguments = function.get("arguments") or ""
            arguments = arguments if isinstance(arguments, str) else json.dumps(arguments)
            name = "" if call.name else str(function.get("name") or "")
            call.extra_content = piece.get("extra_content") or call.extra_content
            call.name += name
            call.arguments += arguments
            self.characters += 1 + len(name) + len(arguments)

    def echoes(self, *, with_ids: bool) -> list[dict[str, Any]]:
        """Return what the server wants back on each call."""
        return [
            ({"id": str(call.id)} if with_ids and call.id else {})
            | ({"extra_content": call.extra_content} if call.extra_content else {})
            for call in self._in_order()
        ]

    def _in_order(self) -> list[_Partial]:
        return [call for _, call in sorted(self._calls, key=lambda numbered: numbered[0])]

    def joined_with(self, written: Iterable[ToolCall]) -> tuple[ToolCall, ...]:
        """A server leaves in the text what it could not parse, and sometimes what it could."""
        parsed = [
            ToolCall(storable(call.name), storable(call.arguments)) for call in self._in_order()
        ]
        known = [(call.name, parsed_arguments(call.arguments)) for call in parsed]
        if parsed:
            # What is left of a parsed call may be its empty tags.
            known.append(("", {}))
        new = [one for one in written if (one.name, parsed_arguments(one.arguments)) not in known]
        return (*parsed, *new)

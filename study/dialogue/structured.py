"""How a choice and a list of candidates are asked for, and read, over the chat protocol."""

import json
import math
from collections.abc import Sequence
from typing import Any

from study.dialogue.model import Candidate, Choice, visible_text


def choice_format(options: Sequence[str]) -> dict[str, Any]:
    return _response_format("choice", _object(choice={"type": "string", "enum": list(options)}))


def candidates_format(count: int) -> dict[str, Any]:
    item = _object(text={"type": "string"}, probability={"type": "number"})
    replies = {"type": "array", "items": item, "minItems": count, "maxItems": count}
    return _response_format("replies", _object(replies=replies))


def read_choice(text: str, logprobs: Sequence[Any], options: Sequence[str]) -> Choice:
    option = json.loads(text)["choice"]
    if option not in options:
        raise ValueError(f"{option!r} is not one of the options")
    for position in logprobs:
        top = {one["token"]: one["logprob"] for one in position.get("top_logprobs") or []}
        # Only where each option is a single token do these add up to its probability.
        if position["token"] == option and top.keys() >= set(options):
            shares = {one: math.exp(top[one]) for one in options}
            return Choice(option, {one: p / sum(shares.values()) for one, p in shares.items()})
    return Choice(option, None)


def read_candidates(text: str, count: int) -> list[Candidate]:
    listed = [
        Candidate(visible_text(one["text"]), float(one["probability"]))
        for one in json.loads(text)["replies"]
    ]
    if len(listed) != count or not all(0 <= one.probability < math.inf for one in listed):
        raise ValueError(f"expected {count} replies, each with a probability")
    return listed


def _response_format(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}


def _object(**properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }

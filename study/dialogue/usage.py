"""The tokens that requests use, and what they cost."""

import json
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from study.common.errors import UserError
from study.common.formatting import counted, money
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import ChatMessage
from study.dialogue.tools import ToolSpec

K = TypeVar("K", bound=Hashable)

CHARACTERS_A_TOKEN, TOKENS_A_MESSAGE = 4, 5
# A server's count beyond this is taken for a fault.
MAX_TOKENS_A_REQUEST = 10_000_000
MAX_BUDGET = 1_000_000


@dataclass(frozen=True)
class Usage:
    requests: int = 0
    prompt_tokens: int = 0
    # With the reasoning, which is billed alike.
    reply_tokens: int = 0
    reasoning_tokens: int = 0
    # How many of the requests got no count from their server, and were sized by their characters.
    estimated: int = 0
    # At the prices of the time. None if no request had prices.
    dollars: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        priced = [one for one in (self.dollars, other.dollars) if one is not None]
        return Usage(
            self.requests + other.requests,
            self.prompt_tokens + other.prompt_tokens,
            self.reply_tokens + other.reply_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.estimated + other.estimated,
            sum(priced) if priced else None,
        )

    @property
    def cost(self) -> str:
        return "no prices" if self.dollars is None else in_dollars(self.dollars)

    def __str__(self) -> str:
        reasoning = f" ({self.reasoning_tokens:,} of reasoning)" if self.reasoning_tokens else ""
        cost = "" if self.dollars is None else f", {in_dollars(self.dollars)}"
        tokens = f"{self.prompt_tokens:,} prompt and {self.reply_tokens:,} reply tokens{reasoning}"
        estimated = f" ({self.estimated:,} estimated)" if self.estimated else ""
        return f"{tokens} in {counted(self.requests, 'request')}{estimated}{cost}"


OnUsage = Callable[[Usage], None]
listener: ContextVar[OnUsage | None] = ContextVar("listener", default=None)


@contextmanager
def metered(on_usage: OnUsage) -> Iterator[None]:
    """Hear of each request in this block, unless its model has an `on_usage` of its own."""
    token = listener.set(on_usage)
    try:
        yield
    finally:
        listener.reset(token)


def usage_of(
    endpoint: Endpoint, body: Mapping[str, Any], reported: object, characters: int
) -> Usage:
    """Size up one request, whose reply had so many characters."""
    prompt, reply = _count(reported, "prompt_tokens"), _count(reported, "completion_tokens")
    if not prompt:
        prompt = rough_count(body["messages"], body.get("tools", ()))
        reply = -(-characters // CHARACTERS_A_TOKEN)
        return Usage(1, prompt, reply, estimated=1, dollars=endpoint.cost(prompt, reply))
    # Gemini counts its reasoning in the total alone.
    unlisted = max(_count(reported, "total_tokens") - prompt - reply, 0)
    reasoning = _count(reported, "completion_tokens_details", "reasoning_tokens") or unlisted
    reply += unlisted
    return Usage(1, prompt, reply, reasoning, dollars=endpoint.cost(prompt, reply))


def _count(reported: object, *path: str) -> int:
    for key in path:
        reported = reported.get(key) if isinstance(reported, dict) else None
    return reported if isinstance(reported, int) and 0 < reported <= MAX_TOKENS_A_REQUEST else 0


def rough_count(messages: Sequence[ChatMessage], tools: Sequence[ToolSpec]) -> int:
    data = [*tools, *(call["function"] for one in messages for call in one.get("tool_calls", ()))]
    texts = [*(message["content"] or "" for message in messages), *map(json.dumps, data)]
    return sum(map(len, texts)) // CHARACTERS_A_TOKEN + TOKENS_A_MESSAGE * len(messages)


class Meter(Generic[K]):
    """Adds up usage in memory until it is stored. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._used: dict[K, Usage] = {}

    def add(self, key: K, usage: Usage) -> None:
        with self._lock:
            self._used[key] = self._used[key] + usage if key in self._used else usage

    def take(self) -> dict[K, Usage]:
        with self._lock:
            used, self._used = self._used, {}
        return used


def in_dollars(amount: float) -> str:
    return "under $0.01" if 0 < amount < 0.005 else money(round(100 * amount), "USD")


def read_budget(typed: str) -> float:
    found = re.fullmatch(r"\$?([0-9]{0,7}\.?[0-9]{1,2})", typed.strip())
    if not (found and 0 < float(found[1]) <= MAX_BUDGET):
        raise UserError(
            f"Give the budget in US dollars, from 0.01 to {MAX_BUDGET}, such as 50 or 12.50."
        )
    return float(found[1])


def require_prices(endpoints: Mapping[str, Endpoint]) -> None:
    """A budget that left out a model, or had none to count, would promise what it can't keep."""
    if not endpoints:
        raise UserError("A budget needs prices, and no model here has an endpoint. Remove it.")
    if names := [repr(name) for name, one in endpoints.items() if not one.has_prices]:
        raise UserError(
            f"A budget needs the prices of every endpoint. Give input_price and output_price for "
            f"{', '.join(names)}, with 0 for a server of your own, or remove the budget."
        )

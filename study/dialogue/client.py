"""The one client for OpenAI-compatible servers. It asks, and tries again after a passing fault."""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from study.dialogue.chat_protocol import raise_if_withheld, read_candidates, read_choice
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import StopReason
from study.dialogue.exchange import MALFORMED, OnText, Pool, Retryable
from study.dialogue.model import Candidate, ChatMessage, Choice, Decoding, ModelError, Move
from study.dialogue.reply import Reply
from study.dialogue.request import Body, candidates_body, choice_body, reply_body, reseeded
from study.dialogue.tools import ToolSpec

__all__ = ["Connections", "OnRetry", "OnText", "RemoteModel", "Reply", "Retries"]

T = TypeVar("T")
# Called with a failure that will be tried again.
OnRetry = Callable[[ModelError], Awaitable[None]]

MAX_WAIT_SECONDS = 30


@dataclass(frozen=True)
class Retries:
    attempts: int = 4
    first_wait_seconds: float = 1.0
    # No new attempt follows a failure that comes later than this.
    within_seconds: float = math.inf


class Connections(Pool):
    """A pool of connections that all models share. Use it with `async with`."""

    def __init__(self, retries: Retries | None = None) -> None:
        super().__init__()
        self.retries = retries or Retries()

    def model(self, endpoint: Endpoint) -> "RemoteModel":
        return RemoteModel(self, endpoint)


@dataclass
class RemoteModel:
    connections: Connections
    endpoint: Endpoint
    tokens_used: int = 0

    async def text(self, messages: Sequence[ChatMessage], decoding: Decoding, seed: int) -> str:
        return (await self.reply(messages, decoding, seed=seed)).text

    async def act(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ToolSpec],
        decoding: Decoding,
        seed: int,
    ) -> Move:
        return (await self.reply(messages, decoding, tools=tools, seed=seed)).move

    async def reply(
        self,
        messages: Sequence[ChatMessage],
        decoding: Decoding,
        *,
        tools: Sequence[ToolSpec] = (),
        seed: int | None = None,
        logprobs: bool = False,
        on_text: OnText | None = None,
        on_retry: OnRetry | None = None,
    ) -> Reply:
        body = reply_body(self.endpoint, messages, decoding, seed, tools=tools, logprobs=logprobs)
        reply = await self._ask(body, lambda reply: reply, on_text, on_retry)
        if not (reply.text or reply.calls):
            raise_if_withheld(reply.raw, reply.finish_reason, reasoned=reply.reasoned)
        return reply

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        body = choice_body(self.endpoint, messages, options, seed)
        return await self._ask(body, lambda r: read_choice(r.text, r.logprobs, options))

    async def candidates(
        self, messages: Sequence[ChatMessage], count: int, decoding: Decoding, seed: int
    ) -> list[Candidate]:
        body = candidates_body(self.endpoint, messages, count, decoding, seed)
        return await self._ask(body, lambda reply: read_candidates(reply.text, count))

    async def _ask(
        self,
        body: Body,
        read: Callable[[Reply], T],
        on_text: OnText | None = None,
        on_retry: OnRetry | None = None,
    ) -> T:
        retries, attempt = self.connections.retries, 0
        deadline = time.monotonic() + retries.within_seconds
        while True:
            attempt += 1
            try:
                reply = await self.connections.send(self.endpoint, body, on_text, self._count)
                try:
                    return read(reply)
                except MALFORMED as error:
                    body = reseeded(body)
                    detail = f"unreadable reply ({error}): {reply.text[:200]!r}"
                    raise Retryable(detail, StopReason.UNREADABLE_SIMULATOR) from None
            except Retryable as error:
                if attempt >= retries.attempts or time.monotonic() > deadline:
                    raise ModelError(str(error), error.reason) from None
                if on_text:
                    on_text("")
                if on_retry:
                    await on_retry(error)
                backoff = retries.first_wait_seconds * 2 ** (attempt - 1) * random.uniform(0.5, 1)
                # Waiting only as long as a server asks could use up every attempt in seconds.
                await asyncio.sleep(min(max(backoff, error.wait_seconds or 0), MAX_WAIT_SECONDS))

    def _count(self, usage: dict[str, Any]) -> None:
        self.tokens_used += usage.get("total_tokens") or 0

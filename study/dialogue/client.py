"""The one client for OpenAI-compatible servers. It asks, and tries again after a passing fault."""

import asyncio
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from study.dialogue.chat_protocol import raise_if_withheld, read_candidates, read_choice
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import StopReason
from study.dialogue.exchange import MALFORMED, OnText, Pool, RateLimited, Retryable
from study.dialogue.model import (
    Candidate,
    ChatMessage,
    Choice,
    Decoding,
    ModelError,
    Move,
    OutOfQuota,
)
from study.dialogue.reply import Reply
from study.dialogue.request import Body, candidates_body, choice_body, reply_body, reseeded
from study.dialogue.throttle import Turn, throttle_of
from study.dialogue.tools import ToolSpec
from study.dialogue.usage import OnUsage, Usage, listener

__all__ = ["Connections", "OnRetry", "OnText", "RemoteModel", "Reply", "Retries"]

logger = logging.getLogger(__name__)
T = TypeVar("T")
# Called with a failure that will be tried again, or when a request has begun to wait.
OnRetry = Callable[[ModelError], Awaitable[None]]

MAX_WAIT_SECONDS = 30
# A shorter wait under a cap is no news.
NOTABLE_WAIT_SECONDS = 5
# Neither names the server, which could tell a masked researcher whose replies are slow.
WAITING = "Waiting for a model's server"
LIMITED = f"{WAITING}, which is limiting requests. Nothing is lost meanwhile."
CAPPED = f"{WAITING}, to keep within max_concurrent and requests_per_minute."
SAY_AGAIN_SECONDS = {LIMITED: 60, CAPPED: 3600}


@dataclass(frozen=True)
class Retries:
    attempts: int = 4
    first_wait_seconds: float = 1.0
    # No new attempt follows a failure that comes later than this.
    within_seconds: float = math.inf
    # A rate limit uses up neither. It is waited out until a model has refused all for this long.
    limit_seconds: float = 300


class Connections(Pool):
    """A pool of connections that all models share. Use it with `async with`."""

    def __init__(self, retries: Retries | None = None) -> None:
        super().__init__()
        self.retries = retries or Retries()
        # How many requests are being held back, by a rate limit or for long by a cap.
        self.waiting = 0
        self._quiet_until: dict[str, float] = {}

    def model(self, endpoint: Endpoint, on_usage: OnUsage | None = None) -> "RemoteModel":
        return RemoteModel(self, endpoint, on_usage)

    def say(self, why: str) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(why, now):
            self._quiet_until[why] = now + SAY_AGAIN_SECONDS[why]
            logger.warning(why)


@dataclass
class RemoteModel:
    connections: Connections
    endpoint: Endpoint
    on_usage: OnUsage | None = None
    # Of every attempt so far, failed or not.
    usage: Usage = Usage()  # noqa: RUF009

    @property
    def tokens_used(self) -> int:
        return self.usage.prompt_tokens + self.usage.reply_tokens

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
        began, wait = time.monotonic(), _Wait(self.connections, self.endpoint, on_retry)
        while True:
            attempt += 1
            try:
                reply = await self._send(body, on_text, wait)
                try:
                    return read(reply)
                except MALFORMED as error:
                    body = reseeded(body)
                    detail = f"unreadable reply ({error}): {reply.text[:200]!r}"
                    raise Retryable(detail, StopReason.UNREADABLE_SIMULATOR) from None
            except Retryable as error:
                is_late = time.monotonic() - began - wait.seconds > retries.within_seconds
                if attempt >= retries.attempts or is_late:
                    raise ModelError(str(error), error.reason) from None
                if on_text:
                    on_text("")
                if on_retry:
                    await on_retry(error)
                backoff = retries.first_wait_seconds * 2 ** (attempt - 1) * random.uniform(0.5, 1)
                # Waiting only as long as a server asks could use up every attempt in seconds.
                await asyncio.sleep(min(max(backoff, error.wait_seconds or 0), MAX_WAIT_SECONDS))

    async def _send(self, body: Body, on_text: OnText | None, wait: "_Wait") -> Reply:
        """Make one attempt when its turn comes, however often a rate limit turns it back."""
        throttle, retries = throttle_of(self.endpoint), self.connections.retries
        while True:
            turn = await wait.for_turn()
            try:
                return await self.connections.send(
                    self.endpoint, body, on_text, self._add_usage, partial(throttle.accepted, turn)
                )
            except RateLimited as error:
                if (asked_for := error.wait_seconds or 0) > retries.limit_seconds:
                    raise OutOfQuota(str(error)) from None
                throttle.refused(
                    turn, str(error), first_pause=retries.first_wait_seconds, asked_for=asked_for
                )
            finally:
                throttle.end(turn)

    def _add_usage(self, usage: Usage) -> None:
        self.usage += usage
        if on_usage := self.on_usage or listener.get():
            on_usage(usage)


class _Wait:
    """One request's time in line: it says that it is waiting, and gives up when that is in vain."""

    def __init__(
        self, connections: Connections, endpoint: Endpoint, on_retry: OnRetry | None
    ) -> None:
        self._connections, self._endpoint, self._on_retry = connections, endpoint, on_retry
        self._throttle = throttle_of(endpoint)
        self._began = self._joined = time.monotonic()
        self._is_known = False
        self.seconds = 0.0

    async def for_turn(self) -> Turn:
        self._joined = time.monotonic()
        try:
            self._give_up_if_in_vain()
            return await self._throttle.turn(self._endpoint, self._look)
        finally:
            self.seconds += time.monotonic() - self._joined
            if self._is_known:
                self._is_known = False
                self._connections.waiting -= 1

    async def _look(self) -> None:
        self._give_up_if_in_vain()
        is_limited = self._throttle.is_paused
        if not (is_limited or time.monotonic() - self._joined > NOTABLE_WAIT_SECONDS):
            return
        self._connections.say(why := LIMITED if is_limited else CAPPED)
        if not self._is_known:
            self._is_known = True
            self._connections.waiting += 1
            if self._on_retry:
                await self._on_retry(ModelError(why))

    def _give_up_if_in_vain(self) -> None:
        if refusal := self._throttle.refusals.get(self._endpoint.model):
            refused_for = time.monotonic() - max(refusal.since, self._began)
            if refused_for > self._connections.retries.limit_seconds:
                raise OutOfQuota(refusal.detail)

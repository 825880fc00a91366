"""The one client for OpenAI-compatible servers: streamed, with time-outs and retries."""

import asyncio
import json
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, Self, TypeVar

import aiohttp

from study.common.errors import UserError
from study.dialogue.chat_protocol import (
    StreamedCalls,
    candidates_format,
    choice_format,
    raise_if_withheld,
    read_candidates,
    read_choice,
    reason_in,
)
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import StopReason, ToolCall
from study.dialogue.model import (
    Candidate,
    ChatMessage,
    Choice,
    Decoding,
    ModelError,
    Move,
    read_move,
    visible_text,
)
from study.dialogue.tools import ToolSpec

T = TypeVar("T")
# Called with all of the reply so far. A retry starts again from the empty string.
OnText = Callable[[str], None]
# Called with a failure that will be tried again.
OnRetry = Callable[[ModelError], Awaitable[None]]

MAX_WAIT_SECONDS = 30
# A reply may be this long for each of its `max_tokens`. Real text has about four to a token.
MAX_CHARACTERS_A_TOKEN, LEAST_REPLY_LIMIT = 64, 16_384
MAX_NAME_CHARACTERS = 200
MAX_LINE_BYTES = 2 << 20
# A server that trickles bytes for ever never trips the limit on silence.
SILENCES_A_REPLY = 10
JSON_TOKENS_A_CANDIDATE = 24
# With more streams than this, each is read a few tokens at a time after its first words.
CROWD = 20
GATHER_SECONDS, GATHER_BEAT_SECONDS = (0.06, 0.11), 0.02
_WORTH_RETRYING = (408, 409, 425, 429)
# What reading JSON of the wrong shape can raise.
MALFORMED = (ValueError, TypeError, KeyError, AttributeError, ArithmeticError)


@dataclass(frozen=True)
class Retries:
    attempts: int = 4
    first_wait_seconds: float = 1.0
    # No new attempt follows a failure that comes later than this.
    within_seconds: float = math.inf


@dataclass
class Reply:
    text: str = ""
    model: str | None = None
    finish_reason: str | None = None
    logprobs: list[Any] = field(default_factory=list)
    calls: tuple[ToolCall, ...] = ()
    # All that was written, with any reasoning and markup.
    raw: str = ""
    # Whether the server sent reasoning apart from the text.
    reasoned: bool = False

    @property
    def move(self) -> Move:
        return Move(self.text, self.calls)


class Retryable(ModelError):
    wait_seconds: float | None = None


class Connections:
    """A pool of connections that all models share. Use it with `async with`."""

    def __init__(self, retries: Retries | None = None) -> None:
        self.retries = retries or Retries()
        self.streams = 0

    async def __aenter__(self) -> Self:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), read_bufsize=1 << 20
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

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
        body = self._body(messages, decoding, seed) | ({"logprobs": True} if logprobs else {})
        if tools:
            body |= {"tools": tools, "tool_choice": "auto"}
        reply = await self._ask(body, lambda reply: reply, on_text, on_retry)
        if not (reply.text or reply.calls):
            raise_if_withheld(reply.raw, reply.finish_reason, reasoned=reply.reasoned)
        return reply

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        body = self._body(messages, Decoding(temperature=1, max_tokens=64), seed)
        body["response_format"] = choice_format(options)
        if self.endpoint.dialect == "vllm":
            body |= {"logprobs": True, "top_logprobs": 20}
        return await self._ask(body, lambda r: read_choice(r.text, r.logprobs, options))

    async def candidates(
        self, messages: Sequence[ChatMessage], count: int, decoding: Decoding, seed: int
    ) -> list[Candidate]:
        room = count * (decoding.max_tokens + JSON_TOKENS_A_CANDIDATE)
        body = self._body(messages, decoding.model_copy(update={"max_tokens": room}), seed)
        body["response_format"] = candidates_format(count)
        return await self._ask(body, lambda reply: read_candidates(reply.text, count))

    def _body(
        self, messages: Sequence[ChatMessage], decoding: Decoding, seed: int | None
    ) -> dict[str, Any]:
        body = {
            "model": self.endpoint.model,
            "messages": messages,
            "stream": True,
            "stream_options": {"include_usage": True},
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            **({} if seed is None else {"seed": seed}),
        }
        if self.endpoint.dialect == "openai":
            return body | {"max_completion_tokens": decoding.max_tokens}
        return body | {
            "max_tokens": decoding.max_tokens,
            "top_k": 0,
            "min_p": 0,
            "repetition_penalty": 1,
            "chat_template_kwargs": {"enable_thinking": False},
        }

    async def _ask(
        self,
        body: dict[str, Any],
        read: Callable[[Reply], T],
        on_text: OnText | None = None,
        on_retry: OnRetry | None = None,
    ) -> T:
        retries, attempt = self.connections.retries, 0
        deadline = time.monotonic() + retries.within_seconds
        while True:
            attempt += 1
            try:
                reply = await self._stream(body, on_text)
                try:
                    return read(reply)
                except MALFORMED as error:
                    # The same seed would give the same unreadable reply.
                    body = body | {"seed": body["seed"] + 1}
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

    async def _stream(self, body: dict[str, Any], on_text: OnText | None) -> Reply:
        try:
            # Checking that the key is bound to this host reads the database.
            key = await asyncio.to_thread(self.endpoint.api_key) if self.endpoint.binding else None
        except UserError as error:
            raise ModelError(str(error)) from None
        silence = self.endpoint.timeout_seconds
        try:
            async with self.connections.session.post(
                f"{self.endpoint.url}/chat/completions",
                json=body,
                headers={"Authorization": f"Bearer {key}"} if key else {},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    total=silence * SILENCES_A_REPLY, sock_connect=silence, sock_read=silence
                ),
            ) as response:
                if response.status != 200:
                    raise await refusal_of(response, key)
                self.connections.streams += 1
                try:
                    return await self._read(response, body, key, on_text)
                finally:
                    self.connections.streams -= 1
        except TimeoutError:
            raise Retryable(f"no answer within {silence:g} s", StopReason.TIMEOUT) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise Retryable(f"the connection failed: {error}") from None
        except MALFORMED as error:
            raise Retryable(f"the stream is not in the chat protocol: {error}") from None

    async def _read(
        self,
        response: aiohttp.ClientResponse,
        body: dict[str, Any],
        key: str | None,
        on_text: OnText | None,
    ) -> Reply:
        reply, raw, calls, refused = Reply(), "", StreamedCalls(), False
        has_tools, max_tokens = (
            "tools" in body,
            body.get("max_tokens") or body["max_completion_tokens"],
        )
        limit = max(MAX_CHARACTERS_A_TOKEN * max_tokens, LEAST_REPLY_LIMIT)
        async for chunks in _events(response):
            before = len(raw), calls.characters
            for chunk in chunks:
                if chunk.get("error"):
                    detail = _redacted(chunk["error"], key)
                    reason = reason_in(str(chunk["error"]))
                    kind = ModelError if reason.cuts_short else Retryable
                    raise kind(f"the server failed in mid-reply: {detail}", reason)
                reply.model = _name(chunk.get("model")) or reply.model
                if usage := chunk.get("usage"):
                    self.tokens_used += usage.get("total_tokens") or 0
                for choice in chunk.get("choices") or ():
                    reply.finish_reason = _name(choice.get("finish_reason")) or reply.finish_reason
                    if logprobs := choice.get("logprobs"):
                        reply.logprobs += logprobs.get("content") or ()
                    delta = choice.get("delta") or {}
                    raw += delta.get("content") or ""
                    reply.reasoned |= bool(delta.get("reasoning") or delta.get("reasoning_content"))
                    refused |= bool(delta.get("refusal"))
                    if pieces := delta.get("tool_calls"):
                        calls.add(pieces)
            if len(raw) + calls.characters > limit:
                raise ModelError(
                    f"the server ignored max_tokens = {max_tokens}, and its reply passed the limit "
                    f"of {limit:,} characters"
                )
            if on_text and (len(raw), calls.characters) != before:
                text = _so_far(raw, calls) if has_tools else visible_text(raw, unfinished=True)
                on_text(text)
                if text and (seconds := gather_seconds(self.connections.streams)):
                    await _let_tokens_gather(response, seconds)
        if reply.finish_reason in (None, "abort", "error"):
            raise Retryable("the stream ended before the reply was finished")
        move = read_move(raw) if has_tools else Move(visible_text(raw))
        reply.text, reply.calls = move.text, calls.joined_with(move.calls) if has_tools else ()
        reply.raw, reply.finish_reason = raw, "refusal" if refused else reply.finish_reason
        return reply


def _name(sent: object) -> str | None:
    """A server's names are stored with each reply, so they have a limit too."""
    return str(sent)[:MAX_NAME_CHARACTERS] if sent else None


def _so_far(raw: str, calls: StreamedCalls) -> str:
    # Words that come with a call are not sent to the user.
    move = read_move(raw, unfinished=True)
    return "" if calls.characters or move.calls else move.text


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[list[dict[str, Any]]]:
    """Yield together all that arrive together, so that a busy reader catches up in one step."""
    rest, ended = b"", False
    while not ended:
        ended = not (part := await response.content.readany())
        *lines, rest = (rest + (part or b"\n")).split(b"\n")
        if len(rest) > MAX_LINE_BYTES:
            raise ValueError("a line never ends")
        data = (line[5:].strip() for line in lines if line.startswith(b"data:"))
        yield json.loads(b"[%b]" % b",".join(one for one in data if one not in (b"", b"[DONE]")))


def gather_seconds(streams: int) -> float:
    """Waking for every token of hundreds of replies would delay everyone's first words."""
    least, most = GATHER_SECONDS
    return min(least + streams / 3000, most) if streams > CROWD else 0


async def _let_tokens_gather(response: aiohttp.ClientResponse, seconds: float) -> None:
    if transport := response.connection and response.connection.transport:
        # Paused, uvloop's TLS drops what is unread when a server hangs up.
        if transport.get_extra_info("sslcontext") is None:
            transport.pause_reading()
        try:
            # Streams that wake together are served with warm caches.
            await asyncio.sleep(seconds - (time.monotonic() + seconds) % GATHER_BEAT_SECONDS)
        finally:
            transport.resume_reading()


async def refusal_of(response: aiohttp.ClientResponse, key: str | None) -> ModelError:
    body = whole = (await response.content.read(4096)).decode(errors="replace")
    with suppress(ValueError, KeyError, TypeError):
        body = json.loads(body)["error"]["message"]
    detail = f"HTTP {response.status}: {_redacted(body, key)}"
    if response.status < 500 and response.status not in _WORTH_RETRYING:
        return ModelError(detail, reason_in(whole))
    error = Retryable(detail)
    error.wait_seconds = _seconds_until(response.headers.get("Retry-After", ""))
    return error


def _seconds_until(retry_after: str) -> float | None:
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError, TypeError):
        return max(0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    return None


def _redacted(message: object, key: str | None) -> str:
    """Some gateways quote the key that they refuse, and errors are stored."""
    text = visible_text(str(message))
    return (text.replace(key, "[key]") if key else text)[:300]

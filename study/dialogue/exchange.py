"""One attempt at a reply: a request goes out, and its stream or its refusal comes back."""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, Self

import aiohttp

from study.common.errors import UserError
from study.common.proxies import proxy_for
from study.dialogue.chat_protocol import reason_in
from study.dialogue.endpoint import CONVERSATION_HEADER, Endpoint
from study.dialogue.episode import StopReason
from study.dialogue.model import ModelError, OutOfQuota, conversation_id, visible_text
from study.dialogue.reply import Reply, ReplyReader
from study.dialogue.request import Body, budget_of
from study.dialogue.usage import OnUsage, usage_of

# Called with all of the reply so far. A retry starts again from the empty string.
OnText = Callable[[str], None]

MAX_LINE_BYTES = 2 << 20
# A server that trickles bytes for ever never trips the limit on silence.
SILENCES_A_REPLY = 10
# With more streams than this, each is read a few tokens at a time after its first words.
CROWD = 20
GATHER_SECONDS, GATHER_BEAT_SECONDS = (0.06, 0.11), 0.02
_DATA = re.compile(rb"^data:[ \t\r]*+(?!\[DONE\])(.+)", re.MULTILINE)
_WORTH_RETRYING = (408, 409, 425)
# How OpenAI, Anthropic, Gemini and OpenRouter say that the credit or the day's quota is gone.
_NO_QUOTA = re.compile(
    r"insufficient_quota|credit balance is too low|API usage limits|PerDay|free-models-per-day"
)
# One request has more tokens than a whole minute allows, so it would wait for ever.
_OVER_A_MINUTE = "Request too large"
# What reading JSON of the wrong shape can raise.
MALFORMED = (ValueError, TypeError, KeyError, AttributeError, ArithmeticError)


class Retryable(ModelError):
    wait_seconds: float | None = None


class RateLimited(Retryable):
    pass


class Pool:
    """The connections to model servers. Use it with `async with`."""

    def __init__(self) -> None:
        self.streams = 0
        # Reading the environment for every request would cost a crowd its first words.
        self.proxy_for = cache(proxy_for)

    async def __aenter__(self) -> Self:
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            read_bufsize=1 << 20,
            # A gateway's cookie would tie one conversation to the next.
            cookie_jar=aiohttp.DummyCookieJar(),
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    async def send(
        self,
        endpoint: Endpoint,
        body: Body,
        on_text: OnText | None,
        on_usage: OnUsage,
        on_start: Callable[[], None],
    ) -> Reply:
        """Raise Retryable if another attempt may succeed, and ModelError if none can.

        `on_start` is called once the reply begins, and `on_usage` if it may have been charged for.
        """
        try:
            # Checking that the key is bound to this host reads the database.
            key = await asyncio.to_thread(endpoint.api_key) if endpoint.binding else None
            proxy = self.proxy_for(endpoint.url)
        except UserError as error:
            raise ModelError(str(error)) from None
        silence = endpoint.timeout_seconds
        reader = ReplyReader(
            budget_of(body), has_tools="tools" in body, is_held=endpoint.starts_in_reasoning
        )
        is_charged = True
        try:
            async with self.session.post(
                f"{endpoint.url}/chat/completions",
                json=body,
                headers=endpoint.request_headers(key) | {CONVERSATION_HEADER: conversation_id()},
                proxy=proxy,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(
                    total=silence * SILENCES_A_REPLY, sock_connect=silence, sock_read=silence
                ),
            ) as response:
                if response.status != 200:
                    is_charged = False
                    raise await refusal_of(response, key)
                self.streams += 1
                try:
                    return await self._read(response, reader, key, on_text, on_start)
                finally:
                    self.streams -= 1
        except (RateLimited, OutOfQuota):
            is_charged = False
            raise
        except TimeoutError as error:
            is_charged = not isinstance(error, aiohttp.ConnectionTimeoutError)
            raise Retryable(f"no answer within {silence:g} s", StopReason.TIMEOUT) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            is_charged = bool(reader.characters)
            raise Retryable(connection_fault(error, key)) from None
        except MALFORMED as error:
            raise Retryable(f"the stream is not in the chat protocol: {error}") from None
        finally:
            if is_charged:
                on_usage(usage_of(endpoint, body, reader.usage, reader.characters))

    async def _read(
        self,
        response: aiohttp.ClientResponse,
        reader: ReplyReader,
        key: str | None,
        on_text: OnText | None,
        on_start: Callable[[], None],
    ) -> Reply:
        has_started = False
        async for chunks in _events(response):
            before = reader.characters
            for chunk in chunks:
                if error := chunk.get("error"):
                    fields = error if isinstance(error, dict) else {}
                    detail = _redacted(fields.get("message") or error, key)
                    # A gateway may answer 200 before it has heard from the provider.
                    if (code := fields.get("code")) in (402, 429) and not has_started:
                        raise _error_of(code, str(error), detail)
                    reason = reason_in(str(error))
                    kind = ModelError if reason.cuts_short or code == 422 else Retryable
                    raise kind(f"the server failed in mid-reply: {detail}", reason)
                reader.add(chunk)
                if not has_started:
                    has_started = True
                    on_start()
            if on_text and reader.characters != before:
                on_text(text := reader.so_far())
                if text and (seconds := gather_seconds(self.streams)):
                    await _let_tokens_gather(response, seconds)
        if not reader.is_finished:
            raise Retryable("the stream ended before the reply was finished")
        reply = reader.reply()
        if on_text and reply.text and not reply.calls and reply.text != reader.shown:
            on_text(reply.text)
        return reply


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[list[dict[str, Any]]]:
    """Yield together all that arrive together, so that a busy reader catches up in one step."""
    rest, ended, is_whole = b"", False, None
    while not ended:
        ended = not (part := await response.content.readany())
        rest += part or b"\n"
        # A server that doesn't stream answers with one object, whatever it was asked for.
        if is_whole is None and (start := rest.lstrip()):
            is_whole = start.startswith(b"{")
        if not is_whole:
            lines, _, rest = rest.rpartition(b"\n")
            yield json.loads(b"[%b]" % b",".join(_DATA.findall(lines)))
        if len(rest) > MAX_LINE_BYTES:
            raise ValueError("a line never ends")
    if is_whole:
        yield [json.loads(rest)]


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
    error = _error_of(response.status, whole, detail)
    if isinstance(error, Retryable):
        error.wait_seconds = _seconds_until(response.headers.get("Retry-After", ""))
    return error


def _error_of(status: int, body: str, detail: str) -> ModelError:
    if status == 402 or (status in (400, 429) and _NO_QUOTA.search(body)):
        return OutOfQuota(detail)
    if status == 429:
        return ModelError(detail) if _OVER_A_MINUTE in body else RateLimited(detail)
    if status < 500 and status not in _WORTH_RETRYING:
        return ModelError(detail, reason_in(body))
    return Retryable(detail)


def _seconds_until(retry_after: str) -> float | None:
    with suppress(ValueError):
        return max(0, float(retry_after))
    with suppress(ValueError, TypeError):
        return max(0, (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds())
    return None


def connection_fault(error: Exception, key: str | None) -> str:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        # Its own text quotes the proxy's address, which may hold a password.
        return f"the proxy answered HTTP {error.status}"
    return f"the connection failed: {_redacted(error, key)}"


def _redacted(message: object, key: str | None) -> str:
    """Some gateways quote the key that they refuse, and errors are stored."""
    text = visible_text(str(message))
    return (text.replace(key, "[key]") if key else text)[:500]

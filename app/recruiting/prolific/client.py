"""HTTP to Prolific. Calls block, so make them from a thread and outside any transaction."""

import http.client
import json
import random
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.message import Message
from functools import cache
from itertools import count
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

from study.common.errors import UserError

MAX_WAIT_SECONDS = 10
MAX_CAUSE_CHARACTERS = 400
PAGE_SIZE = 100
_SAFE_ADDRESS = re.compile(
    r"(https://[a-z0-9.-]+|http://(127\.0\.0\.1|localhost))(:\d+)?(/[!-~]*)?"
)


class ProlificError(UserError):
    """`in_doubt` means that Prolific may have done what was asked, though it did not say so."""

    def __init__(self, message: str, *, status: int | None = None, in_doubt: bool = False) -> None:
        super().__init__(message)
        self.status, self.in_doubt = status, in_doubt
        self.wait_seconds: float | None = None


@dataclass(frozen=True)
class Answer:
    headers: Message
    text: str

    @property
    def data(self) -> Any:
        try:
            return json.loads(self.text)
        except ValueError:
            raise unreadable() from None


def unreadable() -> ProlificError:
    return ProlificError(
        "Prolific sent an answer that sim2human can't read. Try again in a minute.", in_doubt=True
    )


@dataclass
class Client:
    url: str
    token: str | None = field(repr=False)
    attempts: int = 3
    first_wait_seconds: float = 0.5
    timeout_seconds: float = 20

    def __post_init__(self) -> None:
        if not _SAFE_ADDRESS.fullmatch(self.url):
            raise UserError(
                "SIM2HUMAN_PROLIFIC_URL must be an https address, since the token is sent to it. "
                "Unset it to use Prolific's own."
            )
        self.url = self.url.rstrip("/") + "/"

    def get(self, path: str, **query: object) -> Any:
        target = f"{path}?{urlencode(query)}" if query else path
        return self.send("GET", target, repeatable=True).data

    def pages(self, path: str, **query: object) -> Iterator[Any]:
        """Yield the rows of every page, asking for each page once."""
        query |= {"page": 1, "page_size": PAGE_SIZE}
        before: list[Any] = []
        for page in count(1):
            try:
                body = self.get(path, **query)
            except ProlificError as error:
                if error.status == 404 and page > 1:
                    return
                raise
            if not isinstance(body, dict) or not isinstance(body.get("results"), list):
                raise unreadable()
            # A route that has no pages gives the same rows for each.
            if (rows := body["results"]) and rows == before:
                return
            yield from rows
            if "next" in (links := body.get("_links") or {}):
                if not (following := (links["next"] or {}).get("href")):
                    return
                # Only the link's query is used, so that the token can't be led to another host.
                previous, query = query, dict(parse_qsl(urlsplit(following).query))
                if query == previous:
                    raise unreadable()
            # Prolific may cap the size of a page, so only one shorter than the last ends the list.
            elif rows and len(rows) >= len(before):
                query["page"] = page + 1
            else:
                return
            before = rows

    def send(self, method: str, path: str, body: object = None, *, repeatable: bool) -> Answer:
        """Retry a passing fault, but one that leaves doubt only if the call is `repeatable`."""
        for attempt in range(self.attempts - 1):
            try:
                return self.send_once(method, path, body)
            except ProlificError as error:
                passing = error.status in (None, 408, 429) or error.in_doubt
                wait = error.wait_seconds
                if wait is None:
                    wait = self.first_wait_seconds * 2**attempt * random.uniform(1, 1.5)
                if not passing or (error.in_doubt and not repeatable) or wait > MAX_WAIT_SECONDS:
                    raise
                time.sleep(wait)
        return self.send_once(method, path, body)

    def send_once(
        self, method: str, path: str, body: object = None, *, public: bool = False
    ) -> Answer:
        headers = {"Content-Type": "application/json", "User-Agent": "sim2human"}
        if not public:
            headers["Authorization"] = f"Token {self._checked_token()}"
        address = urlsplit(urljoin(self.url, path))
        target = f"{address.path}?{address.query}".removesuffix("?")
        # A new connection each time, which follows no redirect and repeats nothing by itself.
        with closing(self._connect()) as connection:
            try:
                content = None if body is None else json.dumps(body)
                connection.request(method, target, content, headers)
                response = connection.getresponse()
                answer = Answer(response.headers, response.read().decode("utf-8-sig", "replace"))
            except (OSError, http.client.HTTPException) as error:
                cause = (
                    f"Prolific did not answer within {self.timeout_seconds:g} seconds."
                    if isinstance(error, TimeoutError)
                    else "The connection to Prolific broke before it answered."
                )
                raise ProlificError(cause, in_doubt=True) from None
        if not 200 <= response.status < 300:
            raise self._refusal(response.status, answer)
        return answer

    def _checked_token(self) -> str:
        if not re.fullmatch(r"[!-~]+", self.token or ""):
            raise ProlificError(
                "SIM2HUMAN_PROLIFIC_TOKEN is not set to a token. Copy one from Prolific's API "
                "tokens page, and restart sim2human.",
                status=401,
            )
        return self.token or ""

    def _connect(self) -> http.client.HTTPConnection:
        address, timeout = urlsplit(self.url), self.timeout_seconds
        connection: http.client.HTTPConnection
        if address.scheme == "https":
            connection = http.client.HTTPSConnection(
                address.netloc, timeout=timeout, context=_tls()
            )
        else:
            connection = http.client.HTTPConnection(address.netloc, timeout=timeout)
        try:
            connection.connect()
        except OSError as error:
            connection.close()
            raise ProlificError(
                f"Can't reach Prolific at {address.hostname} ({error.strerror or error}). Check "
                "this server's connection."
            ) from None
        return connection

    def _refusal(self, status: int, answer: Answer) -> ProlificError:
        # Every role may read these messages, and some are stored.
        cause = _cause(answer.text).replace(self.token or "\0", "[token]")
        cause = re.sub(r"\b[0-9a-f]{24}\b", "[id]", cause)[:MAX_CAUSE_CHARACTERS].rstrip(". ")
        said = f"(HTTP {status}: {cause})" if cause else f"(HTTP {status})"
        if status == 401:
            message = f"Prolific does not accept the token {said}. Check SIM2HUMAN_PROLIFIC_TOKEN."
        elif status == 429:
            message = f"Prolific asks us to slow down {said}. Try again in a minute."
        elif status >= 500:
            message = f"Prolific has a fault of its own {said}."
        else:
            message = f"Prolific refused {said}."
        refused = 400 <= status < 500 and status != 408
        error = ProlificError(message, status=status, in_doubt=not refused)
        if (wait := answer.headers.get("Retry-After", "")).isdecimal():
            error.wait_seconds = float(wait)
        return error


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _cause(text: str) -> str:
    with suppress(ValueError, AttributeError):
        body = json.loads(text)
        inner = body.get("error", body)
        if isinstance(inner, str):
            return inner
        return _flat(inner.get("detail") or inner.get("title") or inner.get("message") or "")
    return ""


def _flat(detail: object) -> str:
    if isinstance(detail, Mapping):
        return " ".join(f"{name}: {_flat(faults)}" for name, faults in detail.items())
    return " ".join(map(_flat, detail)) if isinstance(detail, list) else str(detail)

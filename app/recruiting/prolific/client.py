"""HTTP to Prolific. Calls block, so make them from a thread and outside any transaction."""

import json
import random
import re
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any
from urllib.parse import parse_qsl, urlencode, urljoin, urlsplit

import httpx

from study.common.errors import UserError
from study.common.proxies import proxy_for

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


def unreadable() -> ProlificError:
    return ProlificError(
        "Prolific sent an answer that sim2human can't read. Try again in a minute.", in_doubt=True
    )


def read_json(response: httpx.Response) -> Any:
    try:
        return json.loads(response.text)
    except ValueError:
        raise unreadable() from None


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

    def get(self, path: str, **query: Any) -> Any:
        target = f"{path}?{urlencode(query)}" if query else path
        return read_json(self.send("GET", target, repeatable=True))

    def pages(self, path: str, **query: Any) -> Iterator[Any]:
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

    def send(
        self, method: str, path: str, body: object = None, *, repeatable: bool
    ) -> httpx.Response:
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
    ) -> httpx.Response:
        """Make one request, on a new connection. httpx repeats nothing and follows no redirect."""
        headers = {"Content-Type": "application/json", "User-Agent": "sim2human"}
        if not public:
            headers["Authorization"] = f"Token {self._checked_token()}"
        try:
            response = httpx.request(
                method,
                urljoin(self.url, path),
                json=body,
                headers=headers,
                timeout=self.timeout_seconds,
                verify=_tls(),
                proxy=proxy_for(self.url),
                # A .netrc file that was set up for other programs must not replace the token.
                trust_env=False,
            )
        except httpx.ProxyError as error:
            # The tunnel was never opened, so nothing reached Prolific.
            raise ProlificError(
                f"The proxy would not connect to Prolific ({error}). Check HTTPS_PROXY."
            ) from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise ProlificError(
                f"Can't reach Prolific at {urlsplit(self.url).hostname} ({error}). Check "
                "this server's connection."
            ) from None
        except httpx.TimeoutException:
            cause = f"Prolific did not answer within {self.timeout_seconds:g} seconds."
            raise ProlificError(cause, in_doubt=True) from None
        except (httpx.HTTPError, httpx.InvalidURL):
            cause = "The connection to Prolific broke before it answered."
            raise ProlificError(cause, in_doubt=True) from None
        response.encoding = "utf-8-sig"
        if not response.is_success:
            raise self._refusal(response)
        return response

    def _checked_token(self) -> str:
        if not re.fullmatch(r"[!-~]+", self.token or ""):
            raise ProlificError(
                "SIM2HUMAN_PROLIFIC_TOKEN is not set to a token. Copy one from Prolific's API "
                "tokens page, and restart sim2human.",
                status=401,
            )
        return self.token or ""

    def _refusal(self, response: httpx.Response) -> ProlificError:
        status = response.status_code
        # Every role may read these messages, and some are stored.
        cause = _cause(response.text).replace(self.token or "\0", "[token]")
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
        if (wait := response.headers.get("Retry-After", "")).isdecimal():
            error.wait_seconds = float(wait)
        return error


@cache
def _tls() -> ssl.SSLContext:
    """The system's certificates, which may include a university's own, in place of httpx's."""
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

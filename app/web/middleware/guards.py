"""What every request passes: the limit on its rate, the headers on its answer, and the metrics."""

import logging
import time
from collections import OrderedDict
from urllib.parse import parse_qs

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.errors import TooMany
from app.jobs import metrics
from app.web.middleware.errors import error_page

logger = logging.getLogger(__name__)

_AREAS = {"p": "participant", "s": "participant", "i": "participant", "admin": "console"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
_ALWAYS = [
    (b"content-security-policy", _POLICY.encode()),
    # A participant's address is their key, and must not follow them to another site.
    (b"referrer-policy", b"no-referrer"),
    (b"x-content-type-options", b"nosniff"),
    (b"permissions-policy", b"camera=(), geolocation=(), microphone=()"),
]
_ONLY_HTTPS = b"strict-transport-security", b"max-age=31536000"
_KEEP = b"cache-control", b"max-age=86400"
# Going back must show the participant's present step. A proxy that compresses would hold tokens.
_NEVER_KEEP = b"cache-control", b"no-store, no-transform"


class GuardMiddleware:
    def __init__(self, app: ASGIApp, public_url: str | None) -> None:
        self._app, self._rates = app, RateLimiter()
        scheme, _, host = (public_url or "").lower().rstrip("/").partition("://")
        hosts = (host, f"{host}:443") if scheme == "https" else ()
        self._secure_hosts = {(b"host", one.encode()) for one in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # Cookies are then secure even behind a proxy that does not say how it was reached.
        if any(header in scope["headers"] for header in self._secure_hosts):
            scope["scheme"] = "https"
        arrived, began = time.perf_counter(), False

        async def send_with_headers(message: Message) -> None:
            nonlocal began
            if message["type"] == "http.response.start":
                began = True
                _record(scope, message["status"], time.perf_counter() - arrived)
                message["headers"] = [*message["headers"], *_headers(scope, message["status"])]
            await send(message)

        try:
            if not self._rates.allows(scope):
                raise TooMany(
                    "That was too many requests at once",
                    "Close any other tabs of this study, wait a few seconds, and try again.",
                )
            await self._app(scope, receive, send_with_headers)
        except Exception as error:
            if began:
                raise
            await error_page(Request(scope), error)(scope, receive, send_with_headers)
        return None


def _record(scope: Scope, status: int, seconds: float) -> None:
    """Count, time and log a request by its route, since an address holds a participant's key."""
    route = getattr(scope.get("route"), "path", "other")
    metrics.REQUESTS.labels(route, status).inc()
    area = _AREAS.get(route[1:].partition("/")[0], "other")
    metrics.RESPONSE_SECONDS.labels(area).observe(seconds)
    if logger.isEnabledFor(logging.DEBUG):
        facts = {"method": scope["method"], "route": route, "status": status}
        logger.debug("Answered a request.", extra=facts | {"ms": round(1000 * seconds, 1)})


def _headers(scope: Scope, status: int) -> list[tuple[bytes, bytes]]:
    static = scope["path"].startswith("/static/") and status < 400
    secure = [_ONLY_HTTPS] if scope["scheme"] == "https" else []
    return [*_ALWAYS, *secure, _KEEP if static else _NEVER_KEEP]


# A whole visit takes under 100.
BURST, A_SECOND = 300, 5
REMEMBERED = 50_000


class RateLimiter:
    """Each worker keeps its own count."""

    def __init__(self) -> None:
        # When each visitor's allowance will be whole again, with the latest visitor last.
        self._whole_at: OrderedDict[str, float] = OrderedDict()

    def allows(self, scope: Scope) -> bool:
        if (visitor := _visitor(scope)) is None:
            return True
        now = time.monotonic()
        whole_at = max(self._whole_at.pop(visitor, now), now)
        allowed = whole_at - now < BURST / A_SECOND
        self._whole_at[visitor] = whole_at + 1 / A_SECOND if allowed else whole_at
        if len(self._whole_at) > REMEMBERED:
            self._whole_at.popitem(last=False)
        return allowed


def _visitor(scope: Scope) -> str | None:
    match scope["path"].split("/", 3):
        case ["", "p" | "i" | "r", token, *_]:
            return str(token[:64])
        case ["", "s", *_]:
            ids = parse_qs(scope["query_string"][:1000].decode("latin-1"))
            # Not the Prolific id, with which another researcher could lock them out.
            return ids.get("SESSION_ID", [""])[-1].strip().lower()[:64] or None
    return None

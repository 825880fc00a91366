"""Counts, times and logs requests by their route, since an address holds a participant's key."""

import asyncio
import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.jobs import metrics

logger = logging.getLogger(__name__)

_AREAS = {"p": "participant", "s": "participant", "i": "participant", "admin": "console"}
_LAG_SAMPLE_SECONDS = 0.25


class Watched:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()

        async def send_and_note(message: Message) -> None:
            if message["type"] == "http.response.start":
                _note(scope, message["status"], time.perf_counter() - began)
            await send(message)

        await self._app(scope, receive, send_and_note)


async def time_the_loop() -> None:
    began = time.perf_counter()
    await asyncio.sleep(_LAG_SAMPLE_SECONDS)
    metrics.LOOP_LAG.observe(max(time.perf_counter() - began - _LAG_SAMPLE_SECONDS, 0))


def _note(scope: Scope, status: int, seconds: float) -> None:
    route = getattr(scope.get("route"), "path", "other")
    metrics.REQUESTS.labels(route, status).inc()
    area = _AREAS.get(route[1:].partition("/")[0], "other")
    metrics.RESPONSE_SECONDS.labels(area).observe(seconds)
    if logger.isEnabledFor(logging.DEBUG):
        facts = {"method": scope["method"], "route": route, "status": status}
        logger.debug("Answered a request.", extra=facts | {"ms": round(1000 * seconds, 1)})

"""Runs the web app on a socket."""

import asyncio
import gc
import logging
import resource
import signal
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import uvicorn
import uvloop
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.jobs.processes import LocalServer, origin
from app.participants.chat.replies import GRACE_SECONDS
from app.settings import Settings
from app.storage.database import Database
from app.web.application import create_app

MAX_HEAD_BYTES = 64_000

logger = logging.getLogger(__name__)

OPEN_FILES = 65_536
# Python's default of 700 has it search for garbage several times in every turn.
OBJECTS_BETWEEN_COLLECTIONS = 20_000


class BoundedHttp(HttpToolsProtocol):
    # None except while a head is arriving.
    _head_bytes: int | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head_bytes is not None and not self.transport.is_closing():
            self._head_bytes += len(data)
            # The data may have begun with the end of an earlier request, so there is some slack.
            if self._head_bytes > 8 * MAX_HEAD_BYTES:
                self.send_400_response("")

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = len(self.url) + sum(len(name + value) for name, value in self.headers)
        if self._head_bytes > MAX_HEAD_BYTES:
            raise ValueError("the head is too long")
        self._head_bytes = None
        super().on_headers_complete()

    def send_400_response(self, msg: str) -> None:
        if (self._head_bytes or 0) > MAX_HEAD_BYTES:
            limit = MAX_HEAD_BYTES // 1000
            msg = f"The address and headers are over {limit} kB. Clear this site's cookies."
        super().send_400_response(msg)


def host_app(
    database: Database,
    local: LocalServer,
    listener: socket.socket,
    *,
    until: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Serve until a signal arrives, or until `until` returns."""
    app = create_app(database, own_url=origin(listener), local=local)

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            logger.info("Shutting down.")
            # Now, since uvicorn waits for the streams, and they wait for the replies.
            app.state.context.replies.end()
            await super().shutdown(sockets)

    server = Server(
        uvicorn.Config(
            app,
            http=BoundedHttp,
            ws="none",
            lifespan="on",
            log_config=None,
            # An access log would hold addresses and Prolific ids.
            access_log=False,
            server_header=False,
            forwarded_allow_ips=Settings().trusted_proxies,
            # Longer than proxies keep theirs, or one could send a message as we hang up.
            timeout_keep_alive=130,
            timeout_graceful_shutdown=GRACE_SECONDS + 2,
        )
    )

    async def watch() -> None:
        if until:
            try:
                await until()
            finally:
                server.should_exit = True

    async def run() -> None:
        watching = asyncio.create_task(watch())
        # An error in `until` is raised only once the app has shut down in order.
        await server.serve([listener])
        await watching

    _prepare_for_a_crowd()
    logger.info("Serving.")
    if until:
        uvloop.run(run())
        return
    # uvicorn raises the signal again at its end, which would skip the caller's tidying.
    signal.signal(signal.SIGTERM, server.handle_exit)
    with suppress(KeyboardInterrupt):
        uvloop.run(run())


def _prepare_for_a_crowd() -> None:
    # Each chat holds two sockets, and the usual limit is 1,024 files, or 256 on a Mac.
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if most == resource.RLIM_INFINITY else min(OPEN_FILES, most)
    if 0 < allowed < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))
    # Searching all that was imported would stop every stream for a tenth of a second.
    gc.freeze()
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)

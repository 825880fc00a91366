"""Runs the web app on a socket."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

import uvicorn

from app.processes import LocalServer
from app.storage.database import Database
from app.web import create_app


def origin(listener: socket.socket) -> str:
    """Return the address at which this machine reaches a listening socket."""
    host, port, *_ = listener.getsockname()
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def host_app(
    database: Database,
    local: LocalServer,
    listener: socket.socket,
    *,
    until: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Serve until a signal arrives, or until `until` returns."""
    app = create_app(database, own_url=origin(listener), local=local)
    # An access log would hold addresses and Prolific ids.
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=3,
    )
    server = uvicorn.Server(config)

    async def watch() -> None:
        if until:
            try:
                await until()
            finally:
                server.should_exit = True

    async def run() -> None:
        await asyncio.gather(server.serve([listener]), watch())

    if until:
        asyncio.run(run())
    else:
        with suppress(KeyboardInterrupt):
            asyncio.run(run())

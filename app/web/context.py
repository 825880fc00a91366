"""The long-lived parts of a running app, as routes receive them."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial, wraps
from typing import Annotated, Any

from fastapi import Depends, Request, Response

from app.jobs.processes import LocalServer
from app.jobs.report_process import ReportProcess
from app.participants.chat.replies import Replies
from app.recruiting.prolific.api import Prolific
from app.recruiting.prolific.entry import EntryCheck
from app.storage.database import Database
from app.storage.writer import Writer


@dataclass(frozen=True)
class AppContext:
    database: Database
    writer: Writer
    local: LocalServer
    replies: Replies
    reports: ReportProcess
    prolific: Prolific
    entry_check: EntryCheck
    page_threads: Executor


async def app_context(request: Request) -> AppContext:
    context: AppContext = request.app.state.context
    return context


Context = Annotated[AppContext, Depends(app_context)]


def on_page_threads(route: Callable[..., Response]) -> Callable[..., Awaitable[Response]]:
    """Run a route on the few threads kept for the pages that a crowd opens at once.

    Python runs one thread at a time, so more threads would only starve the chats' streams. The
    route must take `services`.
    """

    @wraps(route)
    async def queued(**values: Any) -> Response:
        threads = values["services"].page_threads
        return await asyncio.get_running_loop().run_in_executor(threads, partial(route, **values))

    return queued

"""Puts the web app together."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager

from anyio.to_thread import current_default_thread_limiter, run_sync
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from fastapi.telemetry import TelemetryConfig
from starlette.exceptions import HTTPException

from app.jobs import metrics
from app.jobs.processes import LocalServer
from app.jobs.report_process import ReportProcess
from app.participants.chat.agent import Agent
from app.participants.chat.replies import GRACE_SECONDS, PATIENT_RETRIES, Replies
from app.recruiting.prolific import api, reconciling
from app.recruiting.prolific.entry import EntryCheck
from app.rights.erasure import Eraser
from app.settings import BUNDLED, Settings
from app.simulation.panel.playing import Panels
from app.simulation.rehearsal.runner import Rehearsals
from app.storage.database import THREADS, Database
from app.storage.writer import Writer
from app.studies import spending
from app.studies.data_lock import lock_finished_studies
from app.studies.readiness import keep_models_ready
from app.studies.records.statuses import record_heartbeat
from app.web import health
from app.web.console import (
    accounts,
    administration,
    imports,
    links,
    monitor,
    panel,
    planning,
    ratings,
    registration,
    results,
    runs,
    simulators,
    studies,
)
from app.web.console.editor import routes as editor
from app.web.console.prolific import routes as prolific
from app.web.context import AppContext
from app.web.middleware.errors import error_page
from app.web.middleware.guards import GuardMiddleware
from app.web.pages import render
from app.web.participant import chat, journey, rater
from app.web.participant.chat_stream import KEEP_ALIVE_SECONDS
from study.dialogue.client import Connections, Retries
from study.dialogue.usage import Meter

# Routes are tried in order, so the most used come first.
_PUBLIC = (chat, journey, health, links, rater)
_SERVER = (accounts, administration, imports)
_STUDY = (studies, editor, planning, registration, prolific, monitor, ratings, panel, results)
_TRAINING = (simulators, runs)
ROUTERS = [module.router for module in (*_PUBLIC, *_SERVER, *_STUDY, *_TRAINING)]

logger = logging.getLogger(__name__)

_LAG_SAMPLE_SECONDS = 0.25
# Its traces would hold addresses, and so participants' keys.
_NO_TELEMETRY: TelemetryConfig = {
    "tracing": False,
    "metrics": False,
    "logs": False,
    "auto_configure": False,
}


def create_app(
    database: Database,
    *,
    own_url: str,
    local: LocalServer,
    retries: Retries = PATIENT_RETRIES,
    grace_seconds: float = GRACE_SECONDS,
) -> FastAPI:
    """`own_url` is where this app can reach itself, for rehearsals."""
    settings = Settings()
    prolific, eraser = api.connect(settings), Eraser(database, settings)

    def heartbeat() -> None:
        with database.write() as db:
            record_heartbeat(db, time.time())

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        current_default_thread_limiter().total_tokens = THREADS
        async with Connections(retries) as connections, Writer(database) as writer:
            meter = Meter[spending.Account]()
            replies = Replies(database, writer, Agent(connections, local, meter), grace_seconds)
            pages = ThreadPoolExecutor(1 if database.is_sqlite else 3)
            reports, entry_check = ReportProcess(), EntryCheck(database, prolific, pages)
            rehearsals = Rehearsals(database, connections, local, own_url)
            panels = Panels(database, local, retries)
            app.state.context = AppContext(
                database, writer, local, replies, reports, prolific, entry_check, pages
            )
            await _attempt(lambda: run_sync(heartbeat))
            background_jobs = [
                _repeat(replies.tend, seconds=1),
                _repeat(replies.keep_streams_alive, seconds=KEEP_ALIVE_SECONDS),
                _repeat(rehearsals.tend, seconds=1),
                _repeat(lambda: run_sync(panels.tend), seconds=1),
                _repeat(lambda: run_sync(keep_models_ready, database, local), seconds=3),
                _repeat(lambda: run_sync(reconciling.tend, database, prolific, local), seconds=1),
                _repeat(lambda: run_sync(heartbeat), seconds=5),
                _repeat(lambda: run_sync(lock_finished_studies, database), seconds=5),
                _repeat(lambda: run_sync(eraser.tend), seconds=2),
                _repeat(lambda: run_sync(spending.tend, database, meter), seconds=2),
                _repeat(_measure_loop_lag, seconds=0),
            ]
            yield
            await replies.end()
            for job in background_jobs:
                job.cancel()
            await asyncio.gather(*background_jobs, return_exceptions=True)
            await rehearsals.stop()
            await _attempt(lambda: run_sync(spending.store, database, meter))
            await run_sync(panels.hand_over)
            await run_sync(reports.stop)
            await run_sync(pages.shutdown)

    app = FastAPI(lifespan=lifespan, openapi_url=None, telemetry=_NO_TELEMETRY)
    app.add_middleware(GuardMiddleware, public_url=settings.public_url)
    for router in ROUTERS:
        app.include_router(router)
    app.mount("/static", StaticFiles(directory=BUNDLED / "static"))
    app.get("/")(lambda: render("front.html"))
    # FastAPI would answer these two itself. `GuardMiddleware` answers all other errors.
    for error in (HTTPException, RequestValidationError):
        app.add_exception_handler(error, error_page)
    return app


async def _measure_loop_lag() -> None:
    began = time.perf_counter()
    await asyncio.sleep(_LAG_SAMPLE_SECONDS)
    metrics.LOOP_LAG.observe(max(time.perf_counter() - began - _LAG_SAMPLE_SECONDS, 0))


def _repeat(job: Callable[[], Awaitable[object]], *, seconds: float) -> asyncio.Task[None]:
    async def for_ever() -> None:
        while True:
            await _attempt(job)
            await asyncio.sleep(seconds)

    return asyncio.create_task(for_ever())


async def _attempt(job: Callable[[], Awaitable[object]]) -> None:
    try:
        await job()
    except Exception:
        logger.exception("A background job failed, and will be tried again.")

"""Puts the web app together."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from anyio.to_thread import current_default_thread_limiter, run_sync
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.admin.reports import ReportProcess
from app.admin.sessions import SignInNeeded
from app.chat.replies import PATIENT_RETRIES, Replies
from app.enrolment.places import beat
from app.pages import Refusal, redirect, render
from app.panel.runner import Panels
from app.processes import LocalServer
from app.prolific import api, reconciling
from app.prolific.door import Door
from app.prolific.views import Explained
from app.rehearsal.runner import Rehearsals
from app.routes import ROUTERS
from app.services import Running, Services
from app.settings import BUNDLED, Settings
from app.storage.database import THREADS, Database
from app.storage.tables import Status, Study
from app.studies.models import why_unservable
from study.dialogue.client import Connections, Retries
from study.errors import UserError

logger = logging.getLogger(__name__)

HEADERS = {
    "content-security-policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
    "form-action 'self'; frame-ancestors 'none'",
    # A participant's address is their key, and must not follow them to another site.
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


def create_app(
    database: Database,
    *,
    own_url: str,
    local: LocalServer,
    retries: Retries = PATIENT_RETRIES,
) -> FastAPI:
    """`own_url` is where this app can reach itself, for rehearsals."""
    prolific = api.connect(Settings())

    def heartbeat() -> None:
        with database.write() as db:
            beat(db, time.time())

    def check_prolific() -> None:
        reconciling.tend(database, prolific, local)

    def keep_models_ready() -> None:
        with database.read() as db:
            studies = db.scalars(select(Study).filter_by(status=Status.OPEN, rehearsal=None))
            names = [
                name
                for study in studies
                if not why_unservable(study, local)
                for name in study.current.plan.local_models
            ]
        if names:
            local.url(names)
        local.revive()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        current_default_thread_limiter().total_tokens = THREADS
        await run_sync(heartbeat)
        async with Connections(retries) as connections:
            replies, reports = Replies(database, connections, local), ReportProcess()
            rehearsals = Rehearsals(database, connections, local, own_url)
            panels = Panels(database, local, retries)
            door = Door(database, prolific)
            app.state.running = Running(database, local, replies, reports, prolific, door)
            chores = [
                asyncio.create_task(_repeat(replies.tend, seconds=1)),
                asyncio.create_task(_repeat(rehearsals.tend, seconds=0.5)),
                asyncio.create_task(_repeat(lambda: run_sync(panels.tend), seconds=0.5)),
                asyncio.create_task(_repeat(lambda: run_sync(keep_models_ready), seconds=3)),
                asyncio.create_task(_repeat(lambda: run_sync(check_prolific), seconds=1)),
                asyncio.create_task(_repeat(lambda: run_sync(heartbeat), seconds=10)),
            ]
            yield
            for chore in chores:
                chore.cancel()
            await asyncio.gather(*chores, return_exceptions=True)
            await rehearsals.stop()
            await replies.hand_over()
            await run_sync(panels.hand_over)
            await run_sync(reports.stop)

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    app.add_middleware(_Headers)
    app.mount("/static", StaticFiles(directory=BUNDLED / "static"))
    for router in ROUTERS:
        app.include_router(router)
    app.get("/")(_front_page)
    app.get("/healthz")(_health)
    for error in (
        Refusal,
        Explained,
        SignInNeeded,
        UserError,
        HTTPException,
        RequestValidationError,
        OperationalError,
        Exception,
    ):
        app.add_exception_handler(error, _error_page)
    return app


def _front_page() -> Response:
    return render("front.html")


def _health(services: Services) -> Response:
    with services.database.read() as db:
        db.execute(select(1))
    return PlainTextResponse("ok")


def _error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, Explained):
        return error.page
    if isinstance(error, SignInNeeded):
        return redirect("/admin/sign-in", request)
    in_console = request.url.path.startswith("/admin")
    if isinstance(error, Refusal):
        refusal = error
    elif isinstance(error, UserError) and in_console:
        # Such as a corpus that has gone. Participants are never told of this server's files.
        refusal = Refusal(409, "That can't be done here just now", str(error))
    elif isinstance(error, HTTPException | RequestValidationError):
        refusal = Refusal(
            getattr(error, "status_code", 400),
            "We can't find that page",
            "Check the address. If you are taking part in a study, open it again from Prolific.",
        )
    else:
        if isinstance(error, OperationalError):
            logger.error("The database failed: %s", error.orig)
        elif isinstance(error, UserError):
            logger.error("A participant's page failed: %s", error)
        refusal = Refusal(
            503 if isinstance(error, OperationalError) else 500,
            "Something went wrong on our side",
            "What you sent before this is safe. Wait a moment, then reload this page.",
        )
    return render("refusal.html", status=refusal.status, refusal=refusal, in_console=in_console)


async def _repeat(chore: Callable[[], Awaitable[None]], *, seconds: float) -> None:
    while True:
        try:
            await chore()
        except Exception:
            logger.exception("A background job failed, and will be tried again.")
        await asyncio.sleep(seconds)


class _Headers:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                # Going back must show the participant's present step, and not a stored page.
                caching = "max-age=86400" if scope["path"].startswith("/static/") else "no-store"
                added = {**HEADERS, "cache-control": caching}.items()
                message["headers"] = [
                    *message["headers"],
                    *((k.encode(), v.encode()) for k, v in added),
                ]
            await send(message)

        await self._app(scope, receive, send_with_headers)

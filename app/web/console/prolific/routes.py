"""Prolific's routes: its two tabs, the study link, the key to its ids and the webhook."""

from functools import partial

from anyio.to_thread import run_sync
from fastapi import APIRouter, Depends, Request, Response

from app.recruiting.prolific import entry, recognition, webhooks
from app.web.console.pages import InStudy
from app.web.console.prolific import payments, recruit
from app.web.console.sessions import OWNERS
from app.web.context import Context, on_page_threads
from app.web.forms import read_body
from app.web.pages import redirect
from app.web.participant.views import address

MAX_DELIVERY_BYTES = 65_536

router = APIRouter()
router.include_router(recruit.router)
router.include_router(payments.router)


async def _check_entry(name: str, request: Request, services: Context) -> None:
    await services.entry_check.check(name, request.query_params)


@router.get("/s/{name}", dependencies=[Depends(_check_entry)])
@on_page_threads
def open_link(name: str, request: Request, services: Context) -> Response:
    with services.database.write() as db:
        participant = entry.enter(db, name, request.query_params, services.local)
    return redirect(address(participant))


@router.get("/admin/studies/{name}/key.csv", dependencies=OWNERS)
def download_key(console: InStudy) -> Response:
    with console.read() as (db, study):
        table = recognition.key_csv(db, study)
    return console.download("key.csv", table)


@router.post("/prolific/hooks/{name}")
async def receive_webhook(name: str, request: Request, services: Context) -> Response:
    receive = partial(
        webhooks.receive,
        services.database,
        name,
        body=await read_body(request, MAX_DELIVERY_BYTES),
        timestamp=request.headers.get("X-Prolific-Request-Timestamp", ""),
        signature=request.headers.get("X-Prolific-Request-Signature", ""),
    )
    return Response(status_code=204 if await run_sync(receive) else 403)

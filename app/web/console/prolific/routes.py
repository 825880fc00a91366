"""Every route of this folder, with the one that Prolific itself calls."""

from functools import partial

from anyio.to_thread import run_sync
from fastapi import APIRouter, Request, Response

from app.recruiting.prolific import webhooks
from app.web.console.prolific import payments, recruit
from app.web.context import Context
from app.web.forms import read_body

MAX_DELIVERY_BYTES = 65_536

router = APIRouter()
router.include_router(recruit.router)
router.include_router(payments.router)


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

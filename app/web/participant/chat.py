"""A participant's chat: sending, listening, stopping, and reporting a problem."""

from contextlib import suppress
from functools import partial
from typing import Any

from anyio.to_thread import run_sync
from fastapi import APIRouter, Request, Response

from app.participants import journey
from app.participants.chat import messages
from app.participants.chat.messages import PROBLEM
from app.storage.database import UNAVAILABLE
from app.web.context import Context, app_context, on_page_threads
from app.web.forms import Fields, read_form
from app.web.pages import redirect, wants_events
from app.web.participant.chat_stream import ChatStream, read_chat
from app.web.participant.views import address, read_signals, side_page, step_page
from study.dialogue.episode import AGENT

router = APIRouter(prefix="/p/{token}")


@router.post("/messages")
async def send_message(token: str, request: Request) -> Response:
    """The reply streams back in the answer, so it comes from the worker that writes it."""
    # Called directly, since resolving them as dependencies is a measurable part of a turn.
    fields, services = await read_form(request), await app_context(request)
    sent = await services.writer.commit(
        partial(
            messages.send,
            token=token,
            text=fields.get("text", ""),
            key=fields.get("key", ""),
            turn=fields.get("turn", ""),
            signals=read_signals(fields),
        )
    )
    if sent.chat and sent.stored:
        services.replies.start(sent.chat)
    status = 200
    if sent.error:
        status = 409 if sent.out_of_turn else 422
    if wants_events(request):
        # A message is stored only if its sender has seen all that came before it.
        known = int(fields["turn"]) if sent.stored else 0
        return ChatStream(sent.chat, services, status=status, error=sent.error, known=known)

    def page() -> Response:
        with services.database.read() as db:
            participant = journey.find(db, token)
            if not sent.error:
                return redirect(address(participant))
            errors = {"text": sent.error}
            return step_page(participant, status=status, typed=fields, errors=errors)

    return redirect(f"/p/{token}") if sent.stored else await run_sync(page)


@router.get("/reply")
async def stream_reply(token: str, services: Context) -> Response:
    chat, replies = await run_sync(read_chat, services.database, token), services.replies
    if chat and chat.speaker == AGENT and not (replies.live(chat.reply_key) or replies.is_ending):
        with suppress(*UNAVAILABLE):
            await replies.claim(token)
    return ChatStream(chat, services)


@router.get("/stop")
def confirm_stop(token: str, services: Context, finish: bool = False) -> Response:
    with services.database.read() as db:
        participant = journey.find(db, token)
        if journey.current_step(participant).name != "chat":
            return redirect(address(participant))
        failing = messages.present_failure(participant) is not None
        writing = participant.reply_job is not None
        return side_page(participant, "chat/stop", finish=finish, writing=writing, failing=failing)


@router.post("/stop")
@on_page_threads
def stop(token: str, fields: Fields, services: Context) -> Response:
    with services.database.write() as db:
        participant = journey.find(db, token, lock=True)
        messages.leave_chat(db, participant, read_signals(fields))
    return redirect(address(participant))


@router.get("/problem")
def ask_about_problem(token: str, services: Context, sent: bool = False) -> Response:
    with services.database.read() as db:
        return side_page(journey.find(db, token), "chat/problem", question=PROBLEM, sent=sent)


@router.post("/problem")
def report_problem(token: str, fields: Fields, services: Context) -> Response:
    with services.database.write() as db:
        participant = journey.find(db, token, lock=True)
        try:
            messages.report_problem(db, participant, fields.get("problem", ""))
        except ValueError as error:
            refused: dict[str, Any] = {"typed": fields, "errors": {"problem": str(error)}}
            return side_page(participant, "chat/problem", question=PROBLEM, sent=False, **refused)
    return redirect(f"{address(participant)}/problem?sent=true")

"""A participant's way from the link to the last page, apart from the chat."""

import time
from contextlib import suppress

from fastapi import APIRouter, Response

from app.participants import journey, waiting_room
from app.participants.chat import jobs
from app.rights.withdrawal import withdraw
from app.storage.audit import PARTICIPANT
from app.storage.database import UNAVAILABLE
from app.web.context import AppContext, Context, in_turn
from app.web.forms import Fields
from app.web.pages import redirect, render
from app.web.participant.views import address, frame, may_withdraw, read_signals, step_page
from study.protocol.questions import read_answers

router = APIRouter()

# Reading a page counts as activity, but is not worth a write every time.
IDLE_REFRESH_SECONDS = 30


@router.get("/p/{token}")
@in_turn
def show_step(token: str, services: Context) -> Response:
    with services.database.read() as db:
        participant = journey.find(db, token)
        waiting = journey.current_step(participant).name == "waiting"
        place = waiting_room.place(db, participant) if waiting else 0
        stale = not participant.exit and participant.idle_since < time.time() - IDLE_REFRESH_SECONDS
        moving_on = waiting and (
            not place or waiting_room.is_overdue(participant) or journey.is_too_late(participant)
        )
        page = None if moving_on else step_page(participant, place=place)
    if page is None:
        return _leave_waiting_room(token, services)
    if stale:
        # A page that can be read must still open when the disk is full.
        with suppress(*UNAVAILABLE), services.database.write() as db:
            journey.find(db, token, lock=True).idle_since = time.time()
    return page


@router.post("/p/{token}/forms/{name}")
@in_turn
def submit_form(token: str, name: str, fields: Fields, services: Context) -> Response:
    chat = None
    with services.database.write() as db:
        participant = journey.find(db, token, lock=True)
        step = journey.current_step(participant)
        # A form sent twice, or from an old tab, changes nothing.
        if step.form == name:
            answers, errors = read_answers(step.questions, fields)
            if errors:
                return step_page(participant, status=422, typed=fields, errors=errors)
            journey.submit(db, participant, step, answers, read_signals(fields))
            chat = jobs.opening(db, participant)
    services.replies.start_from_thread(chat)
    return redirect(address(participant))


@router.get("/p/{token}/forms/{name}")
@router.get("/p/{token}/messages")
def reopen_form(token: str, services: Context) -> Response:
    """A browser may restore the address of a form that was shown again with errors."""
    with services.database.read() as db:
        return redirect(address(journey.find(db, token)))


@router.get("/p/{token}/withdraw")
def confirm_withdrawal(token: str, services: Context) -> Response:
    with services.database.read() as db:
        participant = journey.find(db, token)
        if not may_withdraw(participant):
            return redirect(address(participant))
        context = frame(participant, journey.current_step(participant))
        return render("participant/withdraw.html", **context)


@router.post("/p/{token}/withdraw")
def submit_withdrawal(token: str, services: Context) -> Response:
    with services.database.write() as db:
        participant = journey.find(db, token, lock=True)
        if may_withdraw(participant):
            withdraw(db, participant, actor=PARTICIPANT)
    services.database.scrub()
    return redirect(address(participant))


def _leave_waiting_room(token: str, services: AppContext) -> Response:
    """Under the locks, it may turn out that the slot has gone to someone else."""
    chat = None
    with services.database.write() as db:
        participant = journey.find(db, token, lock=True)
        if journey.current_step(participant).name == "waiting":
            journey.advance(db, participant)
            chat = jobs.opening(db, participant)
        page = step_page(participant, place=1)
    services.replies.start_from_thread(chat)
    return page

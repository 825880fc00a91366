"""A participant's way from the link to the last page, apart from the chat."""

from fastapi import APIRouter, Response

from app.participants import journey
from app.participants.chat import jobs
from app.rights.withdrawal import may_withdraw, withdraw
from app.storage.audit import PARTICIPANT
from app.web.context import AppContext, Context, on_page_threads
from app.web.forms import Fields
from app.web.pages import redirect
from app.web.participant.views import address, read_signals, side_page, step_page
from study.protocol.questions import read_answers

router = APIRouter()


@router.get("/p/{token}")
@on_page_threads
def show_step(token: str, services: Context) -> Response:
    with services.database.read() as db:
        participant = journey.find(db, token)
        place = journey.place_in_queue(db, participant)
        page = None if place is None else step_page(participant, place=place)
    if page is None:
        return _leave_waiting_room(token, services)
    journey.note_activity(services.database, participant)
    return page


@router.post("/p/{token}/forms/{name}")
@on_page_threads
def submit_form(token: str, name: str, fields: Fields, services: Context) -> Response:
    chat = None
    with services.database.write() as db:
        participant = journey.find(db, token, lock=True)
        step = journey.current_step(participant)
        # A form sent twice, or from an old tab, changes nothing.
        if step.form == name:
            answers, errors = read_answers(step.questions, fields)
            if errors:
                return step_page(participant, typed=fields, errors=errors)
            journey.submit(db, participant, step, answers, read_signals(fields))
            chat = jobs.first_reply_due(db, participant)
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
        return side_page(participant, "withdraw")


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
            chat = jobs.first_reply_due(db, participant)
        page = step_page(participant, place=1)
    services.replies.start_from_thread(chat)
    return page

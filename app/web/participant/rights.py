from fastapi import APIRouter, Response

from app.participants import journey
from app.rights.withdrawal import withdraw
from app.storage.audit import PARTICIPANT
from app.web.context import Context
from app.web.pages import redirect, render
from app.web.participant.views import address, frame, may_withdraw

router = APIRouter(prefix="/p/{token}/withdraw")


@router.get("")
def confirm_withdrawal(token: str, services: Context) -> Response:
    with services.database.read() as db:
        participant = journey.find(db, token)
        if not may_withdraw(participant):
            return redirect(address(participant))
        context = frame(participant, journey.current_step(participant))
        return render("participant/withdraw.html", **context)


@router.post("")
def submit_withdrawal(token: str, services: Context) -> Response:
    with services.database.write() as db:
        participant = journey.find(db, token, lock=True)
        if may_withdraw(participant):
            withdraw(db, participant, actor=PARTICIPANT)
    services.database.scrub()
    return redirect(address(participant))

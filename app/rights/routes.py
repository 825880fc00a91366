from fastapi import APIRouter, Response

from app.audit import PARTICIPANT
from app.enrolment import journey
from app.enrolment.views import address, frame, may_withdraw
from app.pages import redirect, render
from app.rights.withdrawal import withdraw
from app.services import Services

router = APIRouter(prefix="/p/{token}/withdraw")


@router.get("")
def confirm_withdrawal(token: str, services: Services) -> Response:
    with services.database.read() as db:
        participant = journey.find(db, token)
        if not may_withdraw(participant):
            return redirect(address(participant))
        context = frame(participant, journey.current_step(participant))
        return render("enrolment/withdraw.html", **context)


@router.post("")
def submit_withdrawal(token: str, services: Services) -> Response:
    with services.database.write() as db:
        participant = journey.find(db, token, lock=True)
        if may_withdraw(participant):
            withdraw(db, participant, actor=PARTICIPANT)
    services.database.scrub()
    return redirect(address(participant))

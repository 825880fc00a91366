from fastapi import APIRouter, Response

from app.audit import PARTICIPANT
from app.enrolment import journey
from app.enrolment.places import exit_on_withdrawing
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
        return render(
            "enrolment/withdraw.html",
            assigned=participant.assignment is not None,
            paid=exit_on_withdrawing(participant).paid,
            **frame(participant, journey.current_step(participant)),
        )


@router.post("")
def submit_withdrawal(token: str, services: Services) -> Response:
    with services.database.write() as db:
        participant = journey.find(db, token, lock=True)
        if may_withdraw(participant):
            withdraw(db, participant, actor=PARTICIPANT)
    services.database.scrub()
    return redirect(address(participant))

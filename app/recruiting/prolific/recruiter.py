"""Prolific, as the rest of the app sees it."""

import time

from sqlalchemy import ColumnElement, delete, select, update
from sqlalchemy.orm import Session

from app.participants.places import places_left
from app.recruiting.interface import Recruiter
from app.recruiting.prolific import ledger, recognition, statuses
from app.recruiting.prolific.context import RECRUITER, listed, open_listing, people
from app.recruiting.prolific.entry import ALREADY_BEGUN
from app.recruiting.prolific.payments import read_payments
from app.recruiting.prolific.study_links import PROLIFIC_QUERY
from app.storage.audit import latest
from app.storage.recruiting_tables import Batch, Demographics, Payment, State, Submission
from app.storage.tables import Participant, Status, Study

# How long after the close to remind someone who runs Prolific by hand. We can't see it stop.
REMINDER_SECONDS = 24 * 3600


class ProlificRecruiter(Recruiter):
    name = RECRUITER
    recruit_tab = "/recruit"
    payments_tab = "/payments"
    completion_address = "https://app.prolific.com/submissions/complete?cc="
    refusal = ALREADY_BEGUN

    def how_to_invite(self, study_name: str) -> str:
        return (
            "With `sim2human serve` running, its link is your address and\n"
            f"  /s/{study_name}?{PROLIFIC_QUERY}"
        )

    def known_as(self, key: str) -> ColumnElement[bool]:
        return (Participant.prolific_pid == key) | (Participant.prolific_submission == key)

    def forget_study(self, db: Session, study: Study) -> None:
        """Delete every Prolific id and all demographics, and never fetch them again."""
        no_ids = dict.fromkeys(("prolific_pid", "prolific_study", "prolific_submission"))
        db.execute(update(Participant).filter_by(study_id=study.id).values(no_ids))
        theirs = select(Participant.id).filter_by(study_id=study.id)
        db.execute(delete(Demographics).where(Demographics.participant_id.in_(theirs)))
        db.execute(delete(Submission).filter_by(study_id=study.id))
        for quote in db.scalars(select(Batch).filter_by(study_id=study.id, state=State.QUOTED)):
            db.delete(quote)
        ours = Payment.batch_id.in_(select(Batch.id).filter_by(study_id=study.id))
        db.execute(update(Payment).where(ours).values(recipient=None))
        listing = open_listing(db, study)
        listing.forgotten, listing.hook_secret = True, None
        study.recruiter_holds_places = False

    def forget_person(self, db: Session, participant: Participant) -> None:
        """Delete their demographics. Their ids stay, so that they can still be paid."""
        db.execute(delete(Demographics).filter_by(participant_id=participant.id))

    def notice(self, db: Session, study: Study) -> str | None:
        if study.simulated:
            return None
        admitting = study.status == Status.OPEN and places_left(db, study) > 0
        if (listing := listed(db, study)) is None:
            return None if admitting else _reminder(db, study)
        if not admitting:
            if listing.status != statuses.ACTIVE:
                return None
            return "Prolific is still recruiting, and this study turns away whoever it sends."
        if listing.status == statuses.PAUSED:
            return "Prolific is still paused, and sends nobody until you resume it there too."
        if listing.status == statuses.UNPUBLISHED:
            return "The Prolific study is still a draft, and sends nobody until you publish it."
        if listing.status in statuses.ENDED:
            return "The Prolific study has ended short of the target, and needs more places."
        return None

    def unchecked(self, db: Session, study: Study) -> int:
        return recognition.unchecked(db, study)

    def unsettled(self, db: Session, study: Study) -> str | None:
        faults = []
        if owed := sum(payee.outstanding for payee in read_payments(db, study).payees):
            faults.append(f"Pay or a bonus is still owed to {people(owed)}.")
        if any(batch.state == State.UNKNOWN for batch in ledger.history(db, study)):
            faults.append("The ledger has a payment that may or may not have been made.")
        return " ".join([*faults, "Settle that on the study's Payments tab."]) if faults else None


def _reminder(db: Session, study: Study) -> str | None:
    closing = latest(db, study, Status.CLOSED)
    long_closed = closing and closing.at < time.time() - REMINDER_SECONDS
    if long_closed or not recognition.has_entrants(db, study):
        return None
    return (
        "Prolific may still be recruiting, and this study turns away whoever it sends. It was set "
        "up by hand, so pause or stop it there yourself."
    )

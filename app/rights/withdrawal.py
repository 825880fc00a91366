"""The one deletion: a participant's content goes, and the row that counts them stays."""

import time

from sqlalchemy import delete
from sqlalchemy.orm import Session

from app.participants import journey
from app.participants.places import bonus_cents, exit_on_withdrawing
from app.recruiting.recruiters import RECRUITERS
from app.storage.audit import PARTICIPANT, log
from app.storage.tables import EventRecord, Form, Participant, ProblemReport, Rating
from app.studies import mask
from app.studies.records.statuses import Exit


def may_withdraw(participant: Participant) -> bool:
    """From their consent on, we hold answers of theirs."""
    if participant.withdrawn_at or participant.exit == Exit.NO_CONSENT:
        return False
    return bool(participant.assignment or participant.forms)


def withdraw(db: Session, participant: Participant, *, actor: str) -> None:
    """The caller holds the participant's lock, and calls `Database.scrub` after the commit."""
    if participant.withdrawn_at:
        return
    if not participant.exit:
        earned = bonus_cents(participant)
        journey.leave(participant, exit_on_withdrawing(participant))
        # Withdrawing neither costs them a bonus nor earns them one.
        participant.bonus_cents = earned
    participant.withdrawn_at, participant.reply_job = time.time(), None
    for table in (Form, EventRecord, ProblemReport, Rating):
        db.execute(delete(table).filter_by(participant_id=participant.id))
    db.expire(participant, ["forms", "records", "ratings"])
    RECRUITERS[participant.recruiter].forget_person(db, participant)
    if not participant.preview:
        # A researcher who can see outcomes could use this to pick the sample, so it is reported.
        knowing = actor != PARTICIPANT and mask.has_seen(db, participant)
        log(
            db,
            participant.study,
            actor,
            mask.WITHDREW_UNMASKED if knowing else mask.WITHDREW,
            participant.pseudonym,
        )

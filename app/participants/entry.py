"""Admits a participant, whichever recruiter sent them. Being admitted takes no place."""

import secrets

from sqlalchemy.orm import Session

from app.errors import Gone, Unavailable, WrongState
from app.jobs.processes import LocalServer
from app.participants import journey
from app.participants.places import is_full
from app.storage.tables import Assignment, Participant, Status, Study
from app.studies import lifecycle
from app.studies.chat_limits import hold_slots
from app.studies.readiness import why_unservable
from app.studies.records.statuses import Exit

ENDED = ("This study has ended", "If you came from Prolific, please return your submission there.")
NOT_OPEN = (
    "This study is not open just now",
    "Try this link again in a few minutes. If it is still not open, send the researchers a "
    "message.",
)


def check_admitting(study: Study, local: LocalServer) -> None:
    if study.status == Status.CLOSED:
        raise Gone(*ENDED)
    if study.status != Status.OPEN or why_unservable(study, local):
        raise Unavailable(*NOT_OPEN)


def admit(
    db: Session, study: Study, recruiter: str, *, preview: bool = False, **ids: str
) -> Participant:
    """`ids` are the recruiter's own columns. The caller holds the study's lock."""
    participant = Participant(
        study=study,
        version=study.current,
        token=new_token(),
        pseudonym=f"p-{secrets.token_hex(6)}",
        recruiter=recruiter,
        preview=preview,
        **ids,
    )
    db.add(participant)
    if not preview and is_full(db, study):
        journey.leave(participant, Exit.FULL)
    return participant


def start_preview(db: Session, study: Study, local: LocalServer, *, arm: str | None) -> Participant:
    """With `arm`, go straight to a chat with it."""
    lifecycle.require_finished(study)
    if reason := why_unservable(study, local):
        raise WrongState("This study can't run here", reason)
    participant = admit(db, study, study.current.plan.protocol.sample.recruitment, preview=True)
    if arm is not None:
        scenario = secrets.choice(participant.plan.pool).id
        participant.assignment = Assignment(
            study_id=study.id,
            stratum="",
            arm=arm,
            scenario=scenario,
            checkpoint=secrets.randbelow(len(participant.plan.arm(arm).checkpoints)),
        )
        hold_slots(participant)
        journey.advance(db, participant)
    db.flush()
    return participant


def new_token() -> str:
    return secrets.token_urlsafe(24)

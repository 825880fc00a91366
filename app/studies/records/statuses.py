"""Where a participant stands: in progress, dropped out, or gone by one of the exits."""

import hmac
import time
from enum import StrEnum

from sqlalchemy import Label, case, func, select, update
from sqlalchemy.orm import Session

from app.storage.tables import Heartbeat, Participant, ReplyJob, Study


class Exit(StrEnum):
    """The ways out. Being paid, filling a place and being analysed are separate matters."""

    COMPLETED = "completed"
    STOPPED_EARLY = "stopped_early"
    POLICY_FAILURE = "policy_failure"
    TECHNICAL_FAILURE = "technical_failure"
    WITHDRAWN = "withdrawn"
    FULL = "full"
    KEPT_WAITING = "kept_waiting"
    FAILED_COMPREHENSION = "failed_comprehension"
    NO_CONSENT = "no_consent"

    @property
    def paid(self) -> bool:
        return self not in (Exit.NO_CONSENT, Exit.FAILED_COMPREHENSION)

    @property
    def fills_place(self) -> bool:
        return self in (Exit.COMPLETED, Exit.STOPPED_EARLY, Exit.POLICY_FAILURE)

    @property
    def shown_as(self) -> "Exit":
        if self is Exit.KEPT_WAITING:
            return Exit.FULL
        # A code of its own would tell Prolific's records something about the arm.
        return Exit.TECHNICAL_FAILURE if self is Exit.POLICY_FAILURE else self


IN_PROGRESS, DROPOUT, UNRECOGNISED = "in_progress", "dropout", "unrecognised"
FILLS_PLACE = (IN_PROGRESS, *(exit.value for exit in Exit if exit.fills_place))

# A longer silence from every worker is downtime.
HEARTBEAT_GAP_SECONDS = 30


def completion_code(seed: str, exit: Exit) -> str:
    return hmac.new(seed.encode(), exit.shown_as.encode(), "sha256").hexdigest()[:8].upper()


def record_heartbeat(db: Session, now: float) -> None:
    """Note that we are up, and forgive everyone the time for which we were not."""
    last = db.get_one(Heartbeat, 1, with_for_update=True)
    if now - last.at > HEARTBEAT_GAP_SECONDS:
        db.execute(
            update(Participant)
            .where(
                Participant.exit.is_(None),
                Participant.idle_since <= last.at + HEARTBEAT_GAP_SECONDS,
            )
            .values(idle_since=Participant.idle_since + (now - last.at))
        )
    last.at = now


def status_column(db: Session, study: Study) -> Label[str]:
    """Return a participant's exit, or else whether they are in progress or a dropout.

    Someone whom Prolific does not know is unrecognised, whatever they did here.
    """
    now = min(time.time(), db.get_one(Heartbeat, 1).at + HEARTBEAT_GAP_SECONDS)
    cutoff = now - 60 * study.current.plan.protocol.sample.idle_minutes
    waiting_for_us = Participant.id.in_(select(ReplyJob.participant_id).correlate(None))
    unfinished = case(
        ((Participant.idle_since > cutoff) | waiting_for_us, IN_PROGRESS), else_=DROPOUT
    )
    unknown = case((Participant.unrecognised_at.is_not(None), UNRECOGNISED))
    return func.coalesce(unknown, Participant.exit, unfinished).label("status")

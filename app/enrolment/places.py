"""Who holds a place, and who has dropped out."""

import time

from sqlalchemy import Label, bindparam, case, func, select, update
from sqlalchemy.orm import Session

from app.admission import line
from app.enrolment.exits import Exit
from app.prolific.desk import listed, places_left
from app.storage.tables import Assignment, Heartbeat, Participant, ReplyJob, Seat, Study

IN_PROGRESS, DROPOUT = "in_progress", "dropout"
FILLS_PLACE = (IN_PROGRESS, *(exit.value for exit in Exit if exit.fills_place))

# A longer silence from every worker is downtime.
HEARTBEAT_GAP_SECONDS = 30
# A quick count that is never below the number of places held.
_AT_MOST = select(
    select(func.count()).where(Assignment.study_id == bindparam("id")).scalar_subquery()
    + select(func.count(Seat.waiting_since)).scalar_subquery()
)


def beat(db: Session, now: float) -> None:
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
    """Return a participant's exit, or else whether they are in progress or a dropout."""
    now = min(time.time(), db.get_one(Heartbeat, 1).at + HEARTBEAT_GAP_SECONDS)
    cutoff = now - 60 * study.current.plan.protocol.sample.idle_minutes
    waiting_for_us = Participant.id.in_(select(ReplyJob.participant_id).correlate(None))
    unfinished = case(
        ((Participant.idle_since > cutoff) | waiting_for_us, IN_PROGRESS), else_=DROPOUT
    )
    return func.coalesce(Participant.exit, unfinished).label("status")


def is_full(db: Session, study: Study) -> bool:
    target = study.current.plan.protocol.sample.target
    if db.scalars(_AT_MOST, {"id": study.id}).one() < target:
        return False
    if listed(db, study):
        # Prolific limits how many are under way, and replaces someone before we know they left.
        return not places_left(db, study)
    filled = db.scalar(
        select(func.count())
        .select_from(Assignment)
        .join(Participant)
        .where(Assignment.study_id == study.id, ~Participant.preview)
        .where(status_column(db, study).in_(FILLS_PLACE))
    )
    return (filled or 0) + line.length(db, study) >= target

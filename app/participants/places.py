"""Whether a study has a place left, and what each participant is owed."""

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session

from app.participants import waiting_room
from app.storage.tables import Assignment, ChatSlot, Participant, Study
from app.studies.records.statuses import DROPOUT, FILLS_PLACE, UNRECOGNISED, Exit, status_column
from study.dialogue.episode import Decided
from study.dialogue.loop import next_action
from study.dialogue.task import End

# A quick count that is never below the number of places held.
_AT_MOST = select(
    select(func.count()).where(Assignment.study_id == bindparam("id")).scalar_subquery()
    + select(func.count(ChatSlot.waiting_since)).scalar_subquery()
)


def is_owed_pay(participant: Participant, status: str) -> bool:
    """Whoever was given an arm may be analysed, so they are owed the reward however they left.

    So is someone who was put in the waiting room, since that delay was ours.
    """
    if status == UNRECOGNISED:
        return False
    if participant.exit:
        return Exit(participant.exit).paid
    if participant.assignment:
        return status == DROPOUT
    return bool(participant.chat_slots) and (
        status == DROPOUT or waiting_room.is_overdue(participant)
    )


def exit_on_withdrawing(participant: Participant) -> Exit:
    """Withdrawing keeps the pay that leaving without a word would have brought."""
    if participant.exit:
        return Exit(participant.exit)
    return Exit.WITHDRAWN if participant.assignment or participant.chat_slots else Exit.NO_CONSENT


def bonus_cents(participant: Participant) -> int:
    """Return the bonus fixed at their exit, or else what their chat has already earned them."""
    if participant.exit:
        return participant.bonus_cents
    plan = participant.plan
    if plan.task.decision and plan.protocol.payment.decision == "bonus":
        for event in participant.events:
            if isinstance(event, Decided):
                return round(100 * (plan.task.decision.maximum - event.value))
        # They are never asked, and are analysed as having given nothing.
        ending = next_action(plan.task, participant.events, plan.limits)
        if isinstance(ending, End) and ending.reason.is_policy_failure:
            return round(100 * plan.task.decision.maximum)
    return 0


def places_left(db: Session, study: Study) -> int:
    """Return how many more people must finish before our target is met."""
    theirs = select(func.count()).select_from(Participant).filter_by(study_id=study.id)
    filling = Participant.exit.in_([exit.value for exit in Exit if exit.fills_place])
    real = ~Participant.preview & Participant.unrecognised_at.is_(None)
    finished = db.scalar(theirs.where(filling, real)) or 0
    return max(0, study.current.plan.protocol.sample.target - finished)


def is_full(db: Session, study: Study) -> bool:
    target = study.current.plan.protocol.sample.target
    if db.scalars(_AT_MOST, {"id": study.id}).one() < target:
        return False
    if study.recruiter_holds_places:
        # It replaces someone before we know they left.
        return not places_left(db, study)
    filled = db.scalar(
        select(func.count())
        .select_from(Assignment)
        .join(Participant)
        .where(Assignment.study_id == study.id, ~Participant.preview)
        .where(status_column(db, study).in_(FILLS_PLACE))
    )
    return (filled or 0) + waiting_room.length(db, study) >= target

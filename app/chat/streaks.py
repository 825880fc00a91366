"""Whether an arm's latest chats all failed. Exits would tell too late, as a survey comes first."""

from collections.abc import Iterator
from itertools import islice

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session

from app.storage.tables import Assignment, EventRecord, Participant
from study.dialogue.loop import Greet, Speak, failure_of, next_action


def keeps_failing(db: Session, assignment: Assignment, *, chats: int, since: float) -> bool:
    db.flush()
    last_move = func.max(EventRecord.at)
    latest_first = (
        select(EventRecord.participant_id)
        .join(Assignment, Assignment.participant_id == EventRecord.participant_id)
        .where(Assignment.study_id == assignment.study_id, Assignment.arm == assignment.arm)
        # A preview has no slot, and a decision may come long after its chat ended.
        .where(Assignment.slot.is_not(None), EventRecord.event["kind"].as_string() != "decided")
        .group_by(EventRecord.participant_id)
        .having(last_move >= since)
        .order_by(last_move.desc())
    )
    # An arm's healthy checkpoints would otherwise hide one that always fails.
    streaks = (latest_first, latest_first.where(Assignment.checkpoint == assignment.checkpoint))
    return any(sum(islice(_failed(db, streak), chats)) == chats for streak in streaks)


def _failed(db: Session, people: Select[int]) -> Iterator[bool]:
    """Yield whether each chat failed, passing over those that are still going."""
    for number in db.scalars(people).all():
        person = db.get_one(Participant, number)
        task, events, limits = person.plan.task, person.events, person.plan.limits
        if not isinstance(next_action(task, events, limits), Greet | Speak):
            yield failure_of(task, events, limits) is not None

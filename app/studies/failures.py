"""Finds a study's failed chats, and pauses it when one of its arms keeps failing."""

from collections.abc import Iterator, Sequence
from itertools import islice

from sqlalchemy import Select, func, select
from sqlalchemy.orm import Session, selectinload

from app.storage.audit import SYSTEM, latest
from app.storage.tables import Assignment, EventRecord, Participant, Status, Study
from app.studies import lifecycle
from study.dialogue.episode import Event, Failed, Unanswered
from study.dialogue.loop import failure_of, next_action
from study.dialogue.model import OutOfQuota
from study.dialogue.task import Greet, Speak
from study.protocol.resolved import ResolvedProtocol

FAILURES_IN_A_ROW = 3


def pause_if_arm_keeps_failing(db: Session, participant: Participant) -> None:
    study, assignment = participant.study, participant.assignment
    if participant.preview or study.simulated or assignment is None:
        return
    lifecycle.lock(db, study)
    if study.status != Status.OPEN:
        return
    opened = latest(db, study, lifecycle.OPENED)
    if getattr(participant.events[-1], "detail", "").startswith(OutOfQuota.LEAD):
        # The next person in that arm would fail too.
        lifecycle.move(db, study, Status.PAUSED, actor=SYSTEM, reason=f"{OutOfQuota.LEAD}.")
    elif keeps_failing(db, assignment, chats=FAILURES_IN_A_ROW, since=opened.at if opened else 0):
        # Everyone can read the log, so it says neither which arm nor how.
        reason = f"An arm failed for {FAILURES_IN_A_ROW} participants in a row."
        lifecycle.move(db, study, Status.PAUSED, actor=SYSTEM, reason=reason)


def failures_by_arm(db: Session, study: Study) -> dict[str, list[str]]:
    """Return why each failed chat did, the latest first. While masked, a look goes on record."""
    chats = (
        select(Assignment.arm, Participant)
        .join(Participant)
        .where(Participant.study_id == study.id, ~Participant.preview)
        .order_by(Participant.id.desc())
        .options(selectinload(Participant.records))
    )
    causes: dict[str, list[str]] = {}
    for arm, one in db.execute(chats):
        if why := _cause(one.plan, one.events):
            causes.setdefault(arm, []).append(why)
    return causes


def _cause(plan: ResolvedProtocol, events: Sequence[Event]) -> str | None:
    """Say why the chat failed, if it did."""
    if (reason := failure_of(plan.task, events, plan.limits)) is None:
        return None
    failures = (one for one in reversed(events) if isinstance(one, Failed | Unanswered))
    details = (one.detail for one in failures if one.reason is reason)
    return (next(details, "") or reason.meaning).rstrip(".")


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

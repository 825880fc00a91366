"""Finds a study's failed chats, and pauses it when one of its arms keeps failing."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from app.audit import SYSTEM, latest
from app.chat.streaks import keeps_failing
from app.storage.tables import Assignment, Participant, Status, Study
from app.studies import lifecycle
from study.dialogue.episode import Event, Failed, Unanswered
from study.dialogue.loop import failure_of
from study.protocol.plan import Plan

FAILURES_IN_A_ROW = 3


def pause_if_arm_keeps_failing(db: Session, participant: Participant) -> None:
    study, assignment = participant.study, participant.assignment
    if participant.preview or study.simulated or assignment is None:
        return
    lifecycle.lock(db, study)
    if study.status != Status.OPEN:
        return
    opened = latest(db, study, lifecycle.OPENED)
    if keeps_failing(db, assignment, chats=FAILURES_IN_A_ROW, since=opened.at if opened else 0):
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


def _cause(plan: Plan, events: Sequence[Event]) -> str | None:
    """Say why the chat failed, if it did."""
    if (reason := failure_of(plan.task, events, plan.limits)) is None:
        return None
    failures = (one for one in reversed(events) if isinstance(one, Failed | Unanswered))
    details = (one.detail for one in failures if one.reason is reason)
    return (next(details, "") or reason.meaning).rstrip(".")


def without_names(plan: Plan, text: str) -> str:
    names = set(plan.protocol.arm_names)
    for arm in plan.arms:
        if endpoint := arm.endpoint:
            address = urlsplit(endpoint.url)
            names |= {endpoint.url, address.hostname or "", str(address.port or "")}
            names.add(endpoint.api_key_env or "")
            names |= {arm.address(number).model for number in range(len(arm.checkpoints))}
        for checkpoint in arm.checkpoints:
            names |= {checkpoint.identity, checkpoint.reported_model or ""}
    telling = "|".join(map(re.escape, sorted(names - {""}, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)({telling})(?!\w)", "…", text).rstrip(".")

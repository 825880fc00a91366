"""Stops sending people to a study when one of its arms keeps failing."""

import re
from collections.abc import Sequence
from urllib.parse import urlsplit

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.audit import SYSTEM, latest
from app.enrolment.exits import Exit
from app.storage.tables import Assignment, Participant, Status
from app.studies import lifecycle
from study.dialogue.episode import Event, Failed, StopReason
from study.dialogue.loop import next_action
from study.protocol.plan import Plan

FAILURES_IN_A_ROW = 3
FAILURES = (Exit.TECHNICAL_FAILURE, Exit.POLICY_FAILURE)
_POLICY_FAILURES: dict[StopReason | None, str] = {
    StopReason.CALL_LIMIT: "the agent kept calling tools, and never answered",
    StopReason.TOOL_ERRORS: "too many of the agent's tool calls failed",
}


def pause_if_arm_keeps_failing(db: Session, participant: Participant) -> None:
    study, assignment = participant.study, participant.assignment
    if participant.preview or study.simulated or assignment is None:
        return
    lifecycle.lock(db, study)
    if study.status != Status.OPEN:
        return
    opened = latest(db, study, lifecycle.OPENED)
    exits = (
        select(Participant.exit)
        .join(Assignment)
        .where(Assignment.study_id == study.id, Assignment.arm == assignment.arm)
        .where(~Participant.preview, Participant.exited_at >= (opened.at if opened else 0))
        .order_by(Participant.exited_at.desc())
        .limit(FAILURES_IN_A_ROW)
    )
    # An arm's healthy checkpoints would otherwise hide one that always fails.
    streaks = (exits, exits.where(Assignment.checkpoint == assignment.checkpoint))
    if any(
        sum(exit in FAILURES for exit in db.scalars(one)) == FAILURES_IN_A_ROW for one in streaks
    ):
        # Everyone can read the log, so it says neither which arm nor how.
        reason = f"An arm failed for {FAILURES_IN_A_ROW} participants in a row."
        lifecycle.move(db, study, Status.PAUSED, actor=SYSTEM, reason=reason)


def cause(plan: Plan, events: Sequence[Event]) -> str:
    failure = next((event for event in events if isinstance(event, Failed)), None)
    if failure is None:
        ending = next_action(plan.task, events, plan.limits)
        return _POLICY_FAILURES.get(getattr(ending, "reason", None), "the replies were empty")
    return (failure.detail or failure.reason).rstrip(".")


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

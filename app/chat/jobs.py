"""The database's side of a reply: what is owed, who is writing it, and the one result."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from app.enrolment import journey
from app.storage.tables import Participant, ReplyJob
from study.dialogue.episode import AGENT, USER, Event, Failed, StopReason
from study.dialogue.loop import tools_for
from study.dialogue.model import ChatMessage
from study.dialogue.task import Scenario
from study.dialogue.tools import ToolSpec
from study.protocol.plan import Plan, ServedArm

# A reply that has outlived this many workers is probably what kills them.
MAX_TAKEOVERS = 10


@dataclass(frozen=True)
class Job:
    token: str
    participant_id: int
    plan: Plan
    arm: ServedArm
    checkpoint: int
    scenario: Scenario
    events: list[Event]
    # In a scripted rehearsal, what decides how the chat goes.
    script_seed: str | None
    asked_at: float

    @property
    def position(self) -> int:
        return len(self.events)

    def request(self) -> tuple[list[ChatMessage], list[ToolSpec]]:
        """Off the event loop, since a task may first have to load its data."""
        messages = self.plan.agent_view(self.arm.name, self.scenario.id, self.events)
        return messages, tools_for(self.plan.task, self.scenario, AGENT)


def owed(participant: Participant, worker: str) -> Job | None:
    if participant.reply_job is None or participant.reply_job.worker != worker:
        return None
    assignment = participant.assignment
    assert assignment
    plan, events, rehearsal = participant.plan, participant.events, participant.study.rehearsal
    sent = [record.at for record in participant.records if record.event["role"] == USER]
    # A record gets its time only when it is flushed.
    asked_at = (sent[-1] if sent else None) or participant.idle_since
    return Job(
        token=participant.token,
        participant_id=participant.id,
        plan=plan,
        arm=plan.arm(assignment.arm),
        checkpoint=assignment.checkpoint,
        scenario=plan.scenario(assignment.scenario),
        events=events,
        script_seed=participant.prolific_pid if rehearsal and rehearsal.scripted else None,
        # The person's wait runs from their message, through every call that follows it.
        asked_at=asked_at,
    )


def finish(db: Session, job: Job, event: Event, signals: dict[str, Any]) -> Job | None:
    """Store the reply unless another worker has, and return the next job if one follows."""
    participant = journey.find(db, job.token, lock=True)
    if participant.exit or len(participant.records) != job.position:
        return None
    participant.record(event, signals=signals)
    journey.advance(db, participant)
    return owed(participant, db.info["worker"])


def set_leases(db: Session, participants: Collection[int], until: float) -> None:
    mine = (ReplyJob.worker == db.info["worker"]) & ReplyJob.participant_id.in_(participants)
    db.execute(update(ReplyJob).where(mine).values(lease_until=until))


def abandoned(db: Session) -> list[str]:
    expired = ReplyJob.lease_until < time.time()
    return list(db.scalars(select(Participant.token).join(ReplyJob).where(expired)))


def take_over(db: Session, token: str) -> Job | None:
    participant = journey.find(db, token, lock=True)
    job = participant.reply_job
    if job is None or job.lease_until >= time.time():
        return None
    job.worker, job.lease_until = db.info["worker"], time.time() + journey.LEASE_SECONDS
    job.takeovers += 1
    if job.takeovers > MAX_TAKEOVERS:
        failure = Failed(AGENT, StopReason.SERVER_ERROR, "no worker could finish the reply")
        participant.record(failure, signals={})
        journey.advance(db, participant)
    return owed(participant, db.info["worker"])

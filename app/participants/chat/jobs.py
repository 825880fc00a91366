"""The database's side of a reply: who is writing it, and the one result."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, select, update
from sqlalchemy.orm import Session

from app.participants.chat import queries
from app.participants.chat.queries import Chat
from app.participants.journey import LEASE_SECONDS
from app.storage.tables import EventRecord, Participant, ReplyJob
from study.dialogue.episode import AGENT, Event, Failed, StopReason
from study.dialogue.loop import failed_try

# A reply that has outlived this many workers is probably what kills them.
MAX_TAKEOVERS = 10
UNCLAIMED, UNCLAIMED_SECONDS = "", 2


def opening(db: Session, participant: Participant) -> Chat | None:
    """Return the chat, if it has just begun and this worker should write its first message."""
    if (job := participant.reply_job) is None:
        return None
    if db.get_bind().dialect.name != "sqlite":
        # Their browser may listen at another worker, and only the writer can stream to it.
        job.worker, job.lease_until = UNCLAIMED, time.time() + UNCLAIMED_SECONDS
        return None
    db.flush()
    return queries.load(db.connection(), participant.token)


def finish(
    connection: Connection, chat: Chat, event: Event, signals: dict[str, Any]
) -> Chat | None:
    """Store the reply, unless they have left or another worker was first."""
    return (
        queries.add(connection, chat, event, signals)
        if queries.lock(connection, chat.token)
        else None
    )


def set_leases(connection: Connection, participants: Collection[int], until: float) -> None:
    mine = (ReplyJob.worker == connection.info["worker"]) & ReplyJob.participant_id.in_(
        participants
    )
    connection.execute(update(ReplyJob).where(mine).values(lease_until=until))


def set_failure(connection: Connection, chat: Chat, failure: Failed | None) -> None:
    """Note how this reply is failing, unless it has been stored and the job is for the next."""
    stored = select(EventRecord).filter_by(
        participant_id=chat.participant_id, position=len(chat.events)
    )
    connection.execute(
        update(ReplyJob)
        .where(ReplyJob.participant_id == chat.participant_id, ~stored.exists())
        .values(failure=queries.as_json(failure))
    )


def abandoned(connection: Connection) -> list[str]:
    expired = ReplyJob.lease_until < time.time()
    people = select(Participant.token).where(
        Participant.id.in_(select(ReplyJob.participant_id).where(expired))
    )
    return list(connection.scalars(people))


def take_over(connection: Connection, token: str) -> Chat | None:
    if not (queries.lock(connection, token) and (chat := queries.load(connection, token))):
        return None
    now = time.time()
    takeovers = connection.scalar(
        update(ReplyJob)
        .where(ReplyJob.participant_id == chat.participant_id)
        .where((ReplyJob.lease_until < now) | (ReplyJob.worker == UNCLAIMED))
        .values(
            worker=connection.info["worker"],
            lease_until=now + LEASE_SECONDS,
            takeovers=ReplyJob.takeovers + 1,
            failure=queries.as_json(failed_try(chat.events)),
        )
        .returning(ReplyJob.takeovers)
    )
    if takeovers and takeovers > MAX_TAKEOVERS:
        failure = Failed(AGENT, StopReason.SERVER_ERROR, "no worker could finish the reply")
        queries.add(connection, chat, failure, {})
        return None
    return chat if takeovers else None

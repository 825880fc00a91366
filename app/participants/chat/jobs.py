"""The job of writing a reply, as the database has it: who holds it, and its one result."""

import time
from typing import Any

from sqlalchemy import Connection, select, update
from sqlalchemy.orm import Session

from app.jobs import leases
from app.participants.chat import queries
from app.participants.chat.queries import Chat
from app.storage.tables import EventRecord, Participant, ReplyJob
from study.dialogue.episode import AGENT, Event, Failed, StopReason
from study.dialogue.loop import failed_try

# A reply that has outlived this many workers is probably what kills them.
MAX_TAKEOVERS = 10
# How long a first message waits for the worker at which the browser listens.
UNCLAIMED_SECONDS = 2


def first_reply_due(db: Session, participant: Participant) -> Chat | None:
    """Return the chat, if it has just begun and this worker should write its first message."""
    if (job := participant.reply_job) is None:
        return None
    if db.get_bind().dialect.name != "sqlite":
        # Their browser may listen at another worker, and only the writer can stream to it.
        job.worker, job.lease_until = leases.NOBODY, time.time() + UNCLAIMED_SECONDS
        return None
    db.flush()
    return queries.load(db.connection(), participant.token)


def finish(
    connection: Connection, chat: Chat, event: Event, signals: dict[str, Any]
) -> Chat | None:
    """Store the reply, unless they have left or another worker was first."""
    if not queries.lock(connection, chat.token):
        return None
    return queries.add(connection, chat, event, signals)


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
    """Return the tokens of the participants whose replies no worker is writing."""
    waiting = select(ReplyJob.participant_id).where(leases.expired(ReplyJob))
    return list(connection.scalars(select(Participant.token).where(Participant.id.in_(waiting))))


def take_over(connection: Connection, token: str) -> Chat | None:
    """Return the chat, if this worker should now write its reply."""
    if not (queries.lock(connection, token) and (chat := queries.load(connection, token))):
        return None
    job = ReplyJob.participant_id == chat.participant_id
    if not leases.take(connection, ReplyJob, job):
        return None
    counting = update(ReplyJob).values(
        takeovers=ReplyJob.takeovers + 1, failure=queries.as_json(failed_try(chat.events))
    )
    if connection.scalars(counting.where(job).returning(ReplyJob.takeovers)).one() > MAX_TAKEOVERS:
        failure = Failed(AGENT, StopReason.SERVER_ERROR, "no worker could finish the reply")
        queries.add(connection, chat, failure, {})
        return None
    return chat

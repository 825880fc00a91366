"""What a participant can do in the chat."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, select
from sqlalchemy.orm import Session

from app.participants import journey
from app.participants.chat import queries
from app.participants.chat.queries import Chat
from app.storage.tables import EVENT, Participant, ProblemReport
from study.dialogue.episode import USER, Event, Left, Said, spoken
from study.protocol.question_kinds.text import TextQuestion
from study.protocol.questions import clean_text

MAX_KEY_CHARACTERS = 64
MAX_PROBLEM_REPORTS = 20
MOVED_ON = "The chat has moved on. Read the new messages, then send yours again."
PROBLEM = TextQuestion(name="problem", prompt="What went wrong?")


@dataclass(frozen=True)
class SendResult:
    """What became of a message."""

    # As it now stands. None if it is over.
    chat: Chat | None
    stored: bool = False
    error: str = ""
    # The error is in when the message was sent, and not in its text.
    out_of_turn: bool = False


def send(
    connection: Connection, token: str, *, text: str, key: str, turn: str, signals: dict[str, Any]
) -> SendResult:
    """Store a message once, with the job for its reply. `turn` is how many the sender has seen."""
    if not (queries.lock(connection, token) and (chat := queries.load(connection, token))):
        return SendResult(None)
    text, key = clean_text(text), clean_text(key)[:MAX_KEY_CHARACTERS]
    if key in chat.keys:
        repeated = chat.events[chat.keys.index(key)] == Said(USER, text)
        return SendResult(chat) if repeated else SendResult(chat, error=MOVED_ON, out_of_turn=True)
    limit = chat.plan.limits.max_message_characters
    if not text:
        return SendResult(chat, error="Type a message first.")
    if len(text) > limit:
        error = f"Your message has {len(text):,} characters. Shorten it to {limit:,} or fewer."
        return SendResult(chat, error=error)
    if chat.speaker != USER:
        return SendResult(
            chat, error="Wait for the reply, then send your message.", out_of_turn=True
        )
    if turn != str(len(spoken(chat.events))):
        return SendResult(chat, error=MOVED_ON, out_of_turn=True)
    after = queries.add(connection, chat, Said(USER, text), signals, key or None)
    assert after, "the lock was held"
    return SendResult(after, stored=True)


def leave_chat(db: Session, participant: Participant, signals: dict[str, Any]) -> None:
    """Someone who stops while the model is failing has not chosen to leave a working chat."""
    if journey.current_step(participant).name == "chat":
        participant.record(present_failure(participant) or Left(USER), signals=signals)
        journey.advance(db, participant)


def present_failure(participant: Participant) -> Event | None:
    """Return how the reply that they are waiting for is failing, if it is."""
    job = participant.reply_job
    return EVENT.validate_json(job.failure) if job and job.failure else None


def report_problem(db: Session, participant: Participant, typed: str) -> None:
    """Store a report, or raise ValueError with what the participant should do."""
    if participant.withdrawn_at:
        raise ValueError(
            "You have withdrawn, so we store nothing more. Send the researchers a message"
        )
    text = PROBLEM.read(typed)
    earlier = db.scalars(select(ProblemReport.text).filter_by(participant_id=participant.id)).all()
    if text not in earlier:
        if len(earlier) >= MAX_PROBLEM_REPORTS:
            raise ValueError(f"We have your {len(earlier)} reports. To add more, send us a message")
        db.add(ProblemReport(participant_id=participant.id, text=text))

"""The waiting room.

It comes before assignment, and a chat takes a seat on every one of its study's servers. The line
then depends on nobody's arm, so it can neither bias an arm nor tell which is which.
"""

import time
from collections import Counter

from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import Session

from app.storage.tables import ChatLimit, ChatSlot, Participant, Status, Study
from app.studies.chat_limits import server_of

# Someone who has been quiet for this long no longer holds a seat. They can still carry on.
SEAT_SECONDS = 180
# Someone whose page has stopped asking is passed over, and keeps their place. A browser runs a
# hidden tab's timers once a minute.
PRESENT_SECONDS = 100
# Prolific's clock is running, so nobody is kept longer.
LONGEST_WAIT_MINUTES = 15
_PAUSED = select(Study.id).where(Study.status == Status.PAUSED)


def place(db: Session, participant: Participant, *, lock: bool = False) -> int:
    """Return their place in the line, or 0 if they may start."""
    chosen = select(ChatLimit).where(ChatLimit.server.in_(_servers(participant)))
    chosen = chosen.order_by(ChatLimit.server).execution_options(populate_existing=True)
    limits = {
        one.server: one.chats for one in db.scalars(chosen.with_for_update() if lock else chosen)
    }
    # An arm that keeps failing pauses its study, and would otherwise fail everyone in line.
    study = participant.study
    if study.status == Status.PAUSED and (participant.seats or length(db, study)):
        limits = dict.fromkeys(limits or _servers(participant), 0)
    if not limits:
        return 0
    seated = _active(SEAT_SECONDS) | Participant.reply_job.has()
    since = _waiting_since(participant)
    earlier = ChatSlot.waiting_since < since if since else ChatSlot.waiting_since.is_not(None)
    chatting = Counter(db.scalars(_seats(ChatSlot.waiting_since.is_(None) & seated)))
    moving = (Participant.study_id == study.id) | Participant.study_id.not_in(_PAUSED)
    ahead = Counter(db.scalars(_seats(earlier & moving & _active(PRESENT_SECONDS))))
    full = [one for one, chats in limits.items() if chatting[one] + ahead[one] >= chats]
    return max((ahead[server] + 1 for server in full), default=0)


def join(participant: Participant) -> None:
    if not participant.seats:
        _seat(participant, waiting_since=time.time())


def follow_arms(participant: Participant) -> None:
    """Keep their seat, or their place in line, when an amendment changes the servers."""
    if participant.seats:
        _seat(participant, waiting_since=_waiting_since(participant))


def seconds_waited(participant: Participant) -> float:
    since = _waiting_since(participant)
    return round(max(time.time() - since, 0), 1) if since else 0


def is_overdue(participant: Participant) -> bool:
    return seconds_waited(participant) > 60 * LONGEST_WAIT_MINUTES


def take_seats(participant: Participant) -> None:
    _seat(participant, waiting_since=None)


def length(db: Session, study: Study) -> int:
    waiting = _seats(ChatSlot.waiting_since.is_not(None) & _active(PRESENT_SECONDS))
    people = waiting.with_only_columns(func.count(ChatSlot.participant_id.distinct()))
    return db.scalar(people.where(Participant.study_id == study.id, ~Participant.preview)) or 0


def _seat(participant: Participant, *, waiting_since: float | None) -> None:
    participant.seats = [
        ChatSlot(server=one, waiting_since=waiting_since) for one in _servers(participant)
    ]


def _servers(participant: Participant) -> set[str]:
    if (rehearsal := participant.study.rehearsal) and rehearsal.scripted:
        return set()
    latest = participant.study.current.plan
    return {server_of(arm.as_served_in(latest)) for arm in participant.plan.arms}


def _waiting_since(participant: Participant) -> float | None:
    return next((seat.waiting_since for seat in participant.seats), None)


def _seats(condition: ColumnElement[bool]) -> Select[str]:
    return select(ChatSlot.server).join_from(ChatSlot, Participant).where(condition)


def _active(seconds: float) -> ColumnElement[bool]:
    return Participant.idle_since > time.time() - seconds

"""The waiting room.

It comes before assignment, and a chat takes a slot on every one of its study's servers. The queue
then depends on nobody's arm, so it can neither bias an arm nor tell which is which.
"""

import time
from collections import Counter

from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import Session

from app.storage.tables import ChatLimit, ChatSlot, Participant, Status, Study
from app.studies.chat_limits import hold_slots, servers_needed, waiting_since

# Someone who has been quiet for this long no longer holds a slot. They can still carry on.
SLOT_SECONDS = 180
# Someone whose page has stopped asking is passed over, and keeps their place. A browser runs a
# hidden tab's timers once a minute.
PRESENT_SECONDS = 100
# Prolific's clock is running, so nobody is kept longer.
LONGEST_WAIT_MINUTES = 15
_PAUSED = select(Study.id).where(Study.status == Status.PAUSED)


def place(db: Session, participant: Participant, *, lock: bool = False) -> int:
    """Return their place in the line, or 0 if they may start."""
    chosen = select(ChatLimit).where(ChatLimit.server.in_(servers_needed(participant)))
    chosen = chosen.order_by(ChatLimit.server).execution_options(populate_existing=True)
    limits = {
        one.server: one.chats for one in db.scalars(chosen.with_for_update() if lock else chosen)
    }
    # An arm that keeps failing pauses its study, and would otherwise fail everyone in line.
    study = participant.study
    if study.status == Status.PAUSED and (participant.chat_slots or length(db, study)):
        limits = dict.fromkeys(limits or servers_needed(participant), 0)
    if not limits:
        return 0
    holding = _active(SLOT_SECONDS) | Participant.reply_job.has()
    since = waiting_since(participant)
    earlier = ChatSlot.waiting_since < since if since else ChatSlot.waiting_since.is_not(None)
    chatting = Counter(db.scalars(_slots(ChatSlot.waiting_since.is_(None) & holding)))
    moving = (Participant.study_id == study.id) | Participant.study_id.not_in(_PAUSED)
    ahead = Counter(db.scalars(_slots(earlier & moving & _active(PRESENT_SECONDS))))
    full = [one for one, chats in limits.items() if chatting[one] + ahead[one] >= chats]
    return max((ahead[server] + 1 for server in full), default=0)


def join(participant: Participant) -> None:
    if not participant.chat_slots:
        hold_slots(participant, waiting_since=time.time())


def seconds_waited(participant: Participant) -> float:
    since = waiting_since(participant)
    return round(max(time.time() - since, 0), 1) if since else 0


def is_overdue(participant: Participant) -> bool:
    return seconds_waited(participant) > 60 * LONGEST_WAIT_MINUTES


def length(db: Session, study: Study) -> int:
    waiting = _slots(ChatSlot.waiting_since.is_not(None) & _active(PRESENT_SECONDS))
    people = waiting.with_only_columns(func.count(ChatSlot.participant_id.distinct()))
    return db.scalar(people.where(Participant.study_id == study.id, ~Participant.preview)) or 0


def _slots(condition: ColumnElement[bool]) -> Select[str]:
    return select(ChatSlot.server).join_from(ChatSlot, Participant).where(condition)


def _active(seconds: float) -> ColumnElement[bool]:
    return Participant.idle_since > time.time() - seconds

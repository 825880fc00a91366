"""A chat as people read it: the participant, a rater or a researcher."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from app.storage.tables import Participant
from study.dialogue.chat_protocol import CUT_BY
from study.dialogue.episode import AGENT, Event, Left, Said
from study.dialogue.loop import next_action
from study.dialogue.task import Speak, Task


class Message(NamedTuple):
    role: str
    text: str
    # The browser's key for it.
    key: str | None
    # Readers are never told why, which could name the arm.
    cut_short: bool


def read(
    task: Task,
    events: Sequence[Event],
    keys: Sequence[str | None],
    signals: Sequence[Mapping[str, Any]],
    known: int = 0,
) -> dict[int, Message]:
    """Return the messages after the first `known`, by their positions among the events."""
    # Only the first line of a keyword move is shown, so a model that ran on has lost nothing.
    cut = () if task.move_keywords else CUT_BY
    said = [(at, one) for at, one in enumerate(events) if isinstance(one, Said) and one.text]
    return {
        at: Message(one.role, one.text, keys[at], signals[at].get("finish_reason") in cut)
        for at, one in said[known:]
    }


def of(participant: Participant, events: Sequence[Event]) -> dict[int, Message]:
    """`events` are theirs, masked or not."""
    keys = [record.key for record in participant.records]
    signals = [record.signals for record in participant.records]
    return read(participant.plan.task, events, keys, signals)


def left_in_mid_reply(participant: Participant) -> bool:
    """They may have read the start of a reply that was never stored."""
    plan, events = participant.plan, participant.events
    left = next((at for at, event in enumerate(events) if isinstance(event, Left)), None)
    action = None if left is None else next_action(plan.task, events[:left], plan.limits)
    return isinstance(action, Speak) and action.role == AGENT

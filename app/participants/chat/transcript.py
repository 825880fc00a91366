"""A chat as people read it: the participant, a rater or a researcher."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from app.storage.tables import Participant
from study.dialogue.episode import AGENT, Event, Left, Said
from study.dialogue.loop import next_action
from study.dialogue.task import Speak, Task

_CUT = ("length", "content_filter", "refusal", "model_length", "model_context_window_exceeded")


class Message(NamedTuple):
    role: str
    text: str
    # The browser's key for it.
    key: str | None
    # Readers are never told why, which could name the arm.
    cut_short: bool


def read(
    task: Task,
    events: Iterable[Event],
    keys: Iterable[str | None],
    signals: Iterable[Mapping[str, Any]],
) -> dict[int, Message]:
    """Return what was said, by its position among the events."""
    # Only the first line of a keyword move is shown, so a model that ran on has lost nothing.
    cut = () if task.move_keywords else _CUT
    return {
        at: Message(event.role, event.text, key, measured.get("finish_reason") in cut)
        for at, (event, key, measured) in enumerate(zip(events, keys, signals, strict=True))
        if isinstance(event, Said) and event.text
    }


def of(participant: Participant, events: Sequence[Event]) -> dict[int, Message]:
    """`events` are theirs, masked or not."""
    keys = (record.key for record in participant.records)
    signals = (record.signals for record in participant.records)
    return read(participant.plan.task, events, keys, signals)


def left_in_mid_reply(participant: Participant) -> bool:
    """They may have read the start of a reply that was never stored."""
    plan, events = participant.plan, participant.events
    left = next((at for at, event in enumerate(events) if isinstance(event, Left)), None)
    action = None if left is None else next_action(plan.task, events[:left], plan.limits)
    return isinstance(action, Speak) and action.role == AGENT

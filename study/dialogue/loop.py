"""The turn loop: a pure function from recorded events to what happens next.

Training, the panel and the web app all drive this one loop, so a policy meets the same
messages and the same limits in each.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from study.dialogue.episode import (
    AGENT,
    USER,
    Decided,
    Episode,
    Event,
    Failed,
    Left,
    Said,
    StopReason,
)
from study.dialogue.model import ChatMessage
from study.dialogue.task import Decision, Limits, Scenario, Task

# Several chat templates and hosted APIs refuse a conversation that has no user message.
OPENING_CUE = "(The chat begins.)"


@dataclass(frozen=True)
class Speak:
    role: str
    # The user has done enough to leave without it counting as an early stop.
    may_finish: bool


@dataclass(frozen=True)
class Decide:
    role: str
    decision: Decision


@dataclass(frozen=True)
class End:
    reason: StopReason


Action = Speak | Decide | End


def next_action(task: Task, events: Sequence[Event], limits: Limits) -> Action:
    if failure := next((event for event in events if isinstance(event, Failed)), None):
        return End(failure.reason)
    messages = spoken(events)
    speaker = task.roles[len(messages) % len(task.roles)]
    empty_tries = len(list(takewhile(_is_empty, reversed(events))))
    if empty_tries >= limits.tries_for_a_reply:
        return End(StopReason.EMPTY_REPLY if speaker == AGENT else StopReason.UNREADABLE_SIMULATOR)

    user_messages = sum(message.role == USER for message in messages)
    may_finish = user_messages >= limits.min_user_messages
    if any(isinstance(event, Left) for event in events):
        reason = StopReason.FINISHED if may_finish else StopReason.STOPPED_EARLY
    elif speaker == USER and user_messages >= limits.max_user_messages:
        reason = StopReason.MESSAGE_LIMIT
    else:
        return Speak(speaker, may_finish)

    if task.decision and not any(isinstance(event, Decided) for event in events):
        return Decide(USER, task.decision)
    return End(reason)


def view(task: Task, scenario: Scenario, events: Sequence[Event], role: str) -> list[ChatMessage]:
    """Return the conversation as the model that plays `role` receives it."""
    messages = [ChatMessage(role="system", content=task.prompt(role, scenario))]
    if task.roles[0] == role:
        messages = with_user_text(messages, OPENING_CUE)
    for message in spoken(events):
        if message.role == role:
            messages.append(ChatMessage(role="assistant", content=message.text))
        else:
            speaker = f"{message.role}: " if len(task.roles) > 2 else ""
            messages = with_user_text(messages, speaker + message.text)
    return messages


def with_user_text(messages: Sequence[ChatMessage], text: str) -> list[ChatMessage]:
    """Add the other side's text, keeping the strict alternation that some templates need."""
    *earlier, last = messages
    if last["role"] == "user":
        return [*earlier, ChatMessage(role="user", content=f"{last['content']}\n\n{text}")]
    return [*messages, ChatMessage(role="user", content=text)]


def conclude(task: Task, scenario: Scenario, events: Sequence[Event], end: End) -> Episode:
    outcomes = None if end.reason.is_missing_data else task.score(scenario, events, end.reason)
    return Episode(scenario.id, tuple(events), end.reason, outcomes)


def spoken(events: Sequence[Event]) -> list[Said]:
    return [event for event in events if isinstance(event, Said) and event.text]


def _is_empty(event: Event) -> bool:
    return isinstance(event, Said) and not event.text

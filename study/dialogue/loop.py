"""The turn loop: a pure function from recorded events to what happens next.

Training, the panel and the web app all drive this one loop, so a policy meets the same
messages and the same limits in each. The task says whose turn it is; the loop adds what happens
in every task when a model fails to reply.
"""

import re
from collections.abc import Sequence

from study.dialogue.episode import (
    AGENT,
    USER,
    Called,
    Decided,
    Episode,
    Event,
    Failed,
    Left,
    StopReason,
    Unanswered,
    is_empty,
)
from study.dialogue.model import ModelError
from study.dialogue.task import Action, Decide, End, Limits, Scenario, Task
from study.dialogue.tools import ToolSpec, spec

# A stop marker in every task, for a player that decides to leave. No model's text can hold it.
LEAVES = "\x00"


def next_action(task: Task, events: Sequence[Event], limits: Limits) -> Action:
    if failure := next((event for event in events if isinstance(event, Failed)), None):
        return End(failure.reason)
    if (reason := cut_short(events, limits)) is None:
        moves = [event for event in events if not isinstance(event, Unanswered)]
        return task.next_turn(moves, limits)
    if leaves_no_outcome(task, reason):
        return End(reason)
    # What remains is whatever the task does once everyone has left: a decision, or nothing.
    decided = (event for event in events if isinstance(event, Decided))
    action = task.next_turn([*map(Left, task.roles), *decided], limits)
    return action if isinstance(action, Decide) else End(reason)


def cut_short(events: Sequence[Event], limits: Limits) -> StopReason | None:
    """Return why the chat can't go on, if a context is full or a reply was withheld for good."""
    tries, cause = 0, None
    for event in events:
        if isinstance(event, Unanswered):
            tries, cause = tries + 1, event
        elif is_empty(event):
            tries += 1
        else:
            tries, cause = 0, None
        if cause and cause.reason is StopReason.CONTEXT_LIMIT:
            return cause.reason
        if cause and tries >= limits.tries_for_a_reply:
            # The other reasons are counted against the arm.
            return StopReason.UNREADABLE_SIMULATOR if cause.role == USER else cause.reason
    return None


def failure_of(task: Task, events: Sequence[Event], limits: Limits) -> StopReason | None:
    """Return the failure that has ended the chat, though the user may have yet to decide."""
    action = next_action(task, events, limits)
    reason = action.reason if isinstance(action, End) else cut_short(events, limits)
    return reason if reason and reason.is_failure else None


def no_reply(
    task: Task, events: Sequence[Event], role: str, error: ModelError
) -> Unanswered | Failed:
    """Return the event to record when a role was asked to speak, and its model could not."""
    # A prompt that never fitted is a fault of the set-up, and not a chat that grew too long.
    has_begun = any(event.role == role for event in events[1 if task.greeting else 0 :])
    if error.reason.is_withheld or (error.reason is StopReason.CONTEXT_LIMIT and has_begun):
        return Unanswered(role, error.reason, str(error))
    return failed(role, error)


def failed(role: str, error: ModelError) -> Failed:
    reason = error.reason if error.reason.is_missing_data else StopReason.SERVER_ERROR
    return Failed(role, reason, str(error))


def failed_try(events: Sequence[Event]) -> Failed | None:
    """Return what went wrong, if the last event is a try that brought no reply."""
    if not events or not (isinstance(last := events[-1], Unanswered) or is_empty(last)):
        return None
    reason = last.reason if isinstance(last, Unanswered) else StopReason.EMPTY_REPLY
    return Failed(last.role, StopReason.SERVER_ERROR, reason.meaning)


def leaves_no_outcome(task: Task, reason: StopReason) -> bool:
    """A user's decision is real after a withheld reply. A score for work not done would not be."""
    return reason.is_missing_data or (reason.is_withheld and task.decision is None)


def tools_for(task: Task, scenario: Scenario, role: str) -> list[ToolSpec]:
    return [spec(tool) for tool in task.tools(scenario)] if role == AGENT else []


def simulated_turn(task: Task, text: str) -> tuple[str, bool]:
    """Return a simulator's words, and whether it leaves. A person's marker is plain text."""
    if task.move_keywords:
        # Its markers are moves, which the task reads for itself.
        return text, False
    markers = (*task.stop_markers, LEAVES)
    if not any(marker in text for marker in markers):
        return text, False
    return re.sub("|".join(map(re.escape, markers)), "", text).strip(), True


def conclude(task: Task, scenario: Scenario, events: Sequence[Event], end: End) -> Episode:
    is_missing = leaves_no_outcome(task, end.reason)
    outcomes = None if is_missing else task.score(scenario, events, end.reason)
    return Episode(scenario.id, tuple(events), end.reason, outcomes)


def is_looking_up(task: Task, events: Sequence[Event]) -> bool:
    """Whether to say that the agent has called a tool. A keyword move is the agent's secret."""
    return not task.move_keywords and bool(events) and isinstance(events[-1], Called)

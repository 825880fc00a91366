"""The turn loop: a pure function from recorded events to what happens next.

Training, the panel and the web app all drive this one loop, so a policy meets the same
messages and the same limits in each.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, takewhile

from study.dialogue.episode import (
    AGENT,
    USER,
    Called,
    Decided,
    Episode,
    Event,
    Failed,
    Left,
    Said,
    StopReason,
    Unanswered,
)
from study.dialogue.game import Game
from study.dialogue.model import ChatMessage, ModelError, Move
from study.dialogue.task import Decision, Limits, Scenario, Task
from study.dialogue.tools import (
    MAX_CALLS_IN_A_MESSAGE,
    ToolSpec,
    parsed_arguments,
    run_message,
    spec,
)

# Several chat templates and hosted APIs refuse a conversation that has no user message.
OPENING_CUE = "(The chat begins.)"
# A stop marker in every task, for a player that decides to leave. No model's text can hold it.
LEAVES = "\x00"


@dataclass(frozen=True)
class Greet:
    text: str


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


Action = Greet | Speak | Decide | End


def next_action(task: Task, events: Sequence[Event], limits: Limits) -> Action:
    if failure := next((event for event in events if isinstance(event, Failed)), None):
        return End(failure.reason)
    if (reason := cut_short(events, limits)) is None:
        moves = [event for event in events if not isinstance(event, Unanswered)]
        return _by_the_rules(task, moves, limits)
    if leaves_no_outcome(task, reason):
        return End(reason)
    # What remains is whatever the task does once everyone has left: a decision, or nothing.
    decided = (event for event in events if isinstance(event, Decided))
    action = _by_the_rules(task, [*map(Left, task.roles), *decided], limits)
    return action if isinstance(action, Decide) else End(reason)


def cut_short(events: Sequence[Event], limits: Limits) -> StopReason | None:
    """Return why the chat can't go on, if a context is full or a reply was withheld for good."""
    tries, cause = 0, None
    for event in events:
        if isinstance(event, Unanswered):
            tries, cause = tries + 1, event
        elif _is_empty(event):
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
    if not events or not (isinstance(last := events[-1], Unanswered) or _is_empty(last)):
        return None
    reason = last.reason if isinstance(last, Unanswered) else StopReason.EMPTY_REPLY
    return Failed(last.role, StopReason.SERVER_ERROR, reason.meaning)


def leaves_no_outcome(task: Task, reason: StopReason) -> bool:
    """A user's decision is real after a withheld reply. A score for work not done would not be."""
    return reason.is_missing_data or (reason.is_withheld and task.decision is None)


def _by_the_rules(task: Task, events: Sequence[Event], limits: Limits) -> Action:
    if isinstance(task, Game):
        return task.next_action(events, limits)
    if task.greeting and not events:
        return Greet(task.greeting)
    if failure := _tool_failure(events, limits):
        return End(failure)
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
    if isinstance(task, Game):
        return task.view(scenario, events, role)
    messages = [ChatMessage(role="system", content=task.prompt(role, scenario))]
    if task.roles[0] == role:
        messages = with_user_text(messages, OPENING_CUE)
    return _continued(messages, events, role, name_speakers=len(task.roles) > 2)


def chat_messages(events: Sequence[Event]) -> list[ChatMessage]:
    """Return the conversation from the agent's side, with no prompt."""
    return _continued([], events, AGENT, name_speakers=False)


def _continued(
    messages: list[ChatMessage], events: Sequence[Event], role: str, *, name_speakers: bool
) -> list[ChatMessage]:
    numbers = count(1)
    for event in events:
        if isinstance(event, Called) and event.role == role:
            messages += _call_messages(event, numbers)
        elif isinstance(event, Said) and event.text and event.role == role:
            messages.append(ChatMessage(role="assistant", content=event.text))
        elif isinstance(event, Said) and event.text:
            speaker = f"{event.role}: " if name_speakers else ""
            messages = with_user_text(messages, speaker + event.text)
    return messages


def tools_for(task: Task, scenario: Scenario, role: str) -> list[ToolSpec]:
    return [spec(tool) for tool in task.tools(scenario)] if role == AGENT else []


def carry_out(task: Task, scenario: Scenario, events: Sequence[Event], move: Move) -> Said | Called:
    """Turn the agent's move into the event to record, running its calls in order."""
    if not move.calls:
        return Said(AGENT, move.text)
    records, tools = task.records(scenario, events), task.tools(scenario)
    calls = move.calls[: MAX_CALLS_IN_A_MESSAGE + 1]
    try:
        results = tuple(outcome.result for outcome in run_message(tools, records, calls))
    except Exception as error:
        # A tool's own bug says nothing about the policy.
        raise ModelError(f"a tool of the task crashed: {error!r:.200}") from error
    return Called(AGENT, calls, results, move.text)


def simulated_turn(task: Task, text: str) -> tuple[str, bool]:
    """Return a simulator's words, and whether it leaves. A person's marker is plain text."""
    markers = (*task.stop_markers, LEAVES)
    if not any(marker in text for marker in markers):
        return text, False
    return re.sub("|".join(map(re.escape, markers)), "", text).strip(), True


def with_user_text(messages: Sequence[ChatMessage], text: str) -> list[ChatMessage]:
    """Add the other side's text, keeping the strict alternation that some templates need."""
    if messages and messages[-1]["role"] == "user":
        *earlier, last = messages
        return [*earlier, ChatMessage(role="user", content=f"{last['content']}\n\n{text}")]
    return [*messages, ChatMessage(role="user", content=text)]


def conclude(task: Task, scenario: Scenario, events: Sequence[Event], end: End) -> Episode:
    is_missing = leaves_no_outcome(task, end.reason)
    outcomes = None if is_missing else task.score(scenario, events, end.reason)
    return Episode(scenario.id, tuple(events), end.reason, outcomes)


def spoken(events: Sequence[Event]) -> list[Said]:
    return [event for event in events if isinstance(event, Said) and event.text]


def is_looking_up(task: Task, events: Sequence[Event]) -> bool:
    """Whether to say that the agent has called a tool. In a game, that is the agent's secret."""
    return not isinstance(task, Game) and bool(events) and isinstance(events[-1], Called)


def _tool_failure(events: Sequence[Event], limits: Limits) -> StopReason | None:
    called = [event for event in events if isinstance(event, Called)]
    if sum(result.error for event in called for result in event.results) > limits.tool_errors:
        return StopReason.TOOL_ERRORS
    unanswered = list(
        takewhile(lambda one: isinstance(one, Called) or _is_empty(one), reversed(events))
    )
    # Every model call that this reply may have is used, and none of them spoke.
    return StopReason.CALL_LIMIT if len(unanswered) >= limits.model_calls_for_a_reply else None


def _call_messages(event: Called, numbers: Iterator[int]) -> list[ChatMessage]:
    # Our own ids are the same in training and with people, and have the nine characters that
    # some templates insist on.
    ids = [f"call{next(numbers):05}" for _ in event.calls]
    calls = [
        {
            "id": id,
            "type": "function",
            # Servers refuse a history with a broken call in it, so only its result shows the fault.
            "function": {
                "name": call.name
                if re.fullmatch(r"[\w-]{1,64}", call.name, re.ASCII)
                else "unknown",
                "arguments": call.arguments if parsed_arguments(call.arguments) else "{}",
            },
        }
        for id, call in zip(ids, event.calls, strict=True)
    ]
    results = (
        ChatMessage(role="tool", tool_call_id=id, content=result.text)
        for id, result in zip(ids, event.results, strict=True)
    )
    return [ChatMessage(role="assistant", content=event.text, tool_calls=calls), *results]


def _is_empty(event: Event) -> bool:
    return isinstance(event, Said) and not event.text

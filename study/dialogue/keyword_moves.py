"""For tasks in which every move is a keyword and some text, as in `#ANSWER Paris`."""

import json
import re
from collections.abc import Collection, Sequence

from study.dialogue.episode import Called, Event, ToolCall, ToolResult
from study.dialogue.model import Move
from study.dialogue.task import Decide, Scenario, Speak, Task

MALFORMED = "malformed"


def read_keyword(text: str, known: Collection[str]) -> tuple[str, str] | None:
    """Return the keyword that a move starts with, and the rest of it."""
    found = re.match(r"\s*#([A-Za-z]+)\b:?(.*)", text, re.DOTALL)
    return (found[1].upper(), found[2].strip()) if found and found[1].upper() in known else None


def as_call(role: str, name: str, text: str, result: str, *, state: str = "") -> Called:
    call = ToolCall(name, json.dumps({"text": text}, ensure_ascii=False))
    return Called(role, (call,), (ToolResult(result, error=name == MALFORMED),), state=state)


def malformed(role: str, text: str, allowed: Sequence[str]) -> Called:
    keywords = " or ".join(f"#{keyword}" for keyword in allowed)
    return as_call(role, MALFORMED, text, f"That was not a move. Start with {keywords}.")


def call_of(event: Called) -> tuple[str, str]:
    """Undo `as_call`: return the name and the text."""
    [call] = event.calls
    return call.name, str(json.loads(call.arguments)["text"])


def count_calls(events: Sequence[Event], name: str) -> int:
    return sum(isinstance(event, Called) and event.calls[0].name == name for event in events)


def scripted_episode(task: Task, scenario: Scenario) -> list[Event]:
    """Return the moves of players who know the solution, up to the first that is not theirs."""
    events: list[Event] = []
    while isinstance(turn := task.next_turn(events, task.limits), Speak | Decide):
        if turn.role not in task.roles:
            break
        text = task.forced_move(scenario, events, turn.role)
        move = Move(text) if text else task.scripted_move(scenario, events, turn.role, solves=True)
        assert move
        events.append(task.carry_out(scenario, events, turn, move))
    return events

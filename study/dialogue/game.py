"""A task with rules of its own, in which every move is written as `#ACTION` and some text."""

import json
import re
from abc import abstractmethod
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from study.dialogue.episode import Called, Event, ToolCall, ToolResult
from study.dialogue.model import ChatMessage
from study.dialogue.task import Limits, Scenario, Task

if TYPE_CHECKING:
    from study.dialogue.loop import Action

MALFORMED = "malformed"


class Game(Task):
    """The turn loop defers to it, so every driver plays it alike."""

    takes_new_scenarios = False
    # Whether a move can take seconds, and so must leave the event loop.
    blocks = False

    @abstractmethod
    def next_action(self, events: Sequence[Event], limits: Limits) -> "Action":
        """It is never asked once a `Failed` event has ended the episode."""

    @abstractmethod
    def view(self, scenario: Scenario, events: Sequence[Event], role: str) -> list[ChatMessage]: ...

    @abstractmethod
    def forced_move(self, scenario: Scenario, events: Sequence[Event], role: str) -> str | None:
        """Return the move if the rules make it, and no model need be asked."""

    @abstractmethod
    def carry_out(
        self, scenario: Scenario, events: Sequence[Event], action: "Action", text: str
    ) -> Event: ...

    @abstractmethod
    def scripted_move(
        self, scenario: Scenario, events: Sequence[Event], role: str, *, solves: bool
    ) -> str: ...

    @abstractmethod
    def written(self, event: Event) -> str:
        """Return the move that made this event."""

    def require_ready(self) -> None:
        """Raise UserError if this machine can't play it."""


def read_action(text: str, known: Collection[str]) -> tuple[str, str] | None:
    """Return the action that a move starts with, and the rest of it."""
    found = re.match(r"\s*#([A-Za-z]+)\b:?(.*)", text, re.DOTALL)
    return (found[1].upper(), found[2].strip()) if found and found[1].upper() in known else None


def as_call(role: str, name: str, text: str, result: str, *, state: str = "") -> Called:
    call = ToolCall(name, json.dumps({"text": text}, ensure_ascii=False))
    return Called(role, (call,), (ToolResult(result, error=name == MALFORMED),), state=state)


def malformed(role: str, text: str, allowed: Sequence[str]) -> Called:
    actions = " or ".join(f"#{action}" for action in allowed)
    return as_call(role, MALFORMED, text, f"That was not a move. Start with {actions}.")


def call_of(event: Called) -> tuple[str, str]:
    """Undo `as_call`: return the name and the text."""
    [call] = event.calls
    return call.name, str(json.loads(call.arguments)["text"])


def count_calls(events: Sequence[Event], name: str) -> int:
    return sum(isinstance(event, Called) and event.calls[0].name == name for event in events)

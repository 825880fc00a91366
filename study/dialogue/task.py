"""What a task gives the turn loop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from study.dialogue.episode import Event, StopReason

Split = Literal["train", "selection", "test"]


@dataclass(frozen=True)
class Scenario:
    id: str
    # What only the user knows.
    brief: str = ""


@dataclass(frozen=True)
class Limits:
    min_user_messages: int
    max_user_messages: int = 30
    max_message_characters: int = 1000
    tries_for_a_reply: int = 3


@dataclass(frozen=True)
class Decision:
    """A bounded amount that the user settles on after the chat."""

    question: str
    unit: str
    minimum: float
    maximum: float
    # A person may enter any amount in range; a simulator picks one of these.
    options: tuple[str, ...]

    @property
    def prompt(self) -> str:
        return f"{self.question} Answer with one of: {', '.join(self.options)}."


@dataclass(frozen=True)
class Measure:
    label: str
    minimum: float
    maximum: float
    binary: bool = False


class Task(Protocol):
    name: str
    # In speaking order.
    roles: tuple[str, ...]
    limits: Limits
    decision: Decision | None
    measures: Mapping[str, Measure]

    def scenarios(self, split: Split) -> Sequence[Scenario]: ...

    def scenarios_for_people(self) -> Sequence[Scenario]: ...

    def prompt(self, role: str, scenario: Scenario) -> str: ...

    def score(
        self, scenario: Scenario, events: Sequence[Event], reason: StopReason
    ) -> dict[str, float]:
        """Return a value for each of `measures`. Never called for missing data."""
        ...

    def reward(self, outcomes: Mapping[str, float]) -> float:
        """Return the policy's reward, from 0 to 1."""
        ...

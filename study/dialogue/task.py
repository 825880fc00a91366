"""What a task gives the turn loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Literal, get_args

from study.dialogue.episode import AGENT, USER, Called, Event, StopReason, ToolCall
from study.dialogue.tool_data import Records, Tables
from study.dialogue.tools import Tool, run

Split = Literal["train", "selection", "test"]


@dataclass(frozen=True)
class Scenario:
    id: str
    # What only the user knows, in Markdown. A person reads it beside the chat.
    brief: str = ""


@dataclass(frozen=True)
class Limits:
    min_user_messages: int
    max_user_messages: int = 30
    _: KW_ONLY
    max_message_characters: int = 1000
    tries_for_a_reply: int = 3
    # Passing either of these is the policy's failure.
    model_calls_for_a_reply: int = 8
    tool_errors: int = 10


@dataclass(frozen=True)
class Decision:
    """A bounded amount that the user settles on after the chat. With no options, it is words."""

    question: str
    unit: str
    minimum: float
    maximum: float
    # A person may enter any amount in range; a simulator picks one of these.
    options: tuple[str, ...]

    @property
    def is_amount(self) -> bool:
        return bool(self.options)

    @property
    def prompt(self) -> str:
        if not self.is_amount:
            return self.question
        return f"{self.question} Answer with one of: {', '.join(self.options)}."

    def nearest(self, value: float) -> str:
        return min(self.options, key=lambda option: abs(float(option) - value))


@dataclass(frozen=True)
class Measure:
    label: str
    minimum: float
    maximum: float
    binary: bool = False
    _: KW_ONLY
    # If given, it applies only to scenarios whose ids start so, and is not missing elsewhere.
    scenario_prefixes: tuple[str, ...] = ()
    # A sentence for the preregistration.
    definition: str = ""


@dataclass(frozen=True)
class Solution:
    """One way to succeed: these calls, and then these words."""

    calls: tuple[ToolCall, ...] = ()
    text: str = ""


@dataclass(frozen=True)
class Difference:
    place: str
    expected: str
    found: str


class Task(ABC):
    """A kind of conversation. Give it `name`, `scenarios` and `prompt`; the rest is optional."""

    name: str
    # In speaking order.
    roles: tuple[str, ...] = (AGENT, USER)
    limits = Limits(min_user_messages=3)
    decision: Decision | None = None
    measures: Mapping[str, Measure] = MappingProxyType({})
    # The agent's first message, the same in every arm. Without one, its model writes it.
    greeting: str | None = None
    # A simulated user leaves by writing one of these. With none, it leaves as soon as it may.
    stop_markers: tuple[str, ...] = ()
    # Whether a protocol may add scenarios that are no more than a brief.
    takes_new_scenarios = True
    # What a person reads under the brief, on every scenario's card.
    card_note = ""
    # Whether a chat that a person walked away from is scored as it stands.
    scores_abandoned_chats = False

    @abstractmethod
    def scenarios(self, split: Split) -> Sequence[Scenario]: ...

    @abstractmethod
    def prompt(self, role: str, scenario: Scenario) -> str: ...

    def scenarios_for_people(self) -> Sequence[Scenario]:
        return self.scenarios("test")

    def tools(self, scenario: Scenario) -> Sequence[Tool]:
        """Return the agent's tools. Each must do the same whenever it is called again."""
        return ()

    def tables(self, scenario: Scenario) -> Tables:
        """Return the data that the tools start from. Every episode shares it, so load it once."""
        return {}

    def score(
        self, scenario: Scenario, events: Sequence[Event], reason: StopReason
    ) -> dict[str, float]:
        """Return a value for each of `measures` that applies. Never called for missing data."""
        return {}

    def reward(self, outcomes: Mapping[str, float]) -> float:
        """Return the policy's reward, from 0 to 1. By default it is the first measure, scaled."""
        name, measure = next(iter(self.measures.items()))
        return (outcomes[name] - measure.minimum) / (measure.maximum - measure.minimum)

    def solution(self, scenario: Scenario) -> Solution:
        """Return what a scripted agent does in the half of its chats that go well."""
        return Solution()

    def records(self, scenario: Scenario, events: Sequence[Event]) -> Records:
        """Return the data as the episode has left it, by replaying its calls."""
        records, tools = Records(self.tables(scenario)), self.tools(scenario)
        for event in events:
            if isinstance(event, Called):
                for call, result in zip(event.calls, event.results, strict=True):
                    if not result.error:
                        run(tools, records, call)
        return records

    # All below is private to sim2human.

    is_for_people = True

    @property
    def amount(self) -> Decision | None:
        return self.decision if self.decision and self.decision.is_amount else None

    def known_scenarios(self) -> dict[str, Scenario]:
        splits = [*map(self.scenarios, get_args(Split)), self.scenarios_for_people()]
        return {scenario.id: scenario for split in splits for scenario in split}

    def panel_scenarios(self) -> Sequence[Scenario]:
        return self.scenarios("test")

    def fingerprinted_scenarios(self) -> Sequence[Scenario]:
        """Return those that show the task's prompts. They must not depend on any download."""
        return [*self.scenarios_for_people(), self.scenarios("test")[0]]

    def grounds(self, scenario: Scenario) -> object:
        """Return, as something small, all else that decides the scenario's results and score."""
        return self.tables(scenario)

    def do_nothing(self, scenario: Scenario) -> dict[str, float]:
        """Return the score of an agent that does nothing: the floor for any result."""
        reason = StopReason.EMPTY_REPLY if self.decision else StopReason.FINISHED
        return self.score(scenario, [], reason)

    def differences(self, scenario: Scenario, events: Sequence[Event]) -> list[Difference] | None:
        """Say how the episode falls short of what was expected, if the task expects anything."""
        return None

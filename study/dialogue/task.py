"""The one interface to a task. Its defaults are the rules of a chat, with or without tools."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import takewhile
from pathlib import Path
from types import MappingProxyType
from typing import Literal, get_args

from study.common.progress import Progress
from study.dialogue.controls import ControlAgents
from study.dialogue.episode import (
    AGENT,
    USER,
    Called,
    Decided,
    Event,
    Left,
    Said,
    StopReason,
    ToolCall,
    is_empty,
    spoken,
)
from study.dialogue.model import ChatMessage, ChatModel, Decoding, ModelError, Move, chat_messages
from study.dialogue.tools import MAX_CALLS_IN_A_MESSAGE, Records, Tables, Tool, run, run_message

# Several chat templates and hosted APIs refuse a conversation that has no user message.
OPENING_CUE = "(The chat begins.)"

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
class Lesson:
    """A chat for a warm start to imitate."""

    scenario: Scenario
    events: Sequence[Event]
    # How many times each event counts in the loss. With 0, it is only read.
    weights: Sequence[int]
    # For each event, a name that it shares with those that its speaker might as well have said.
    kinds: Sequence[str] = ()


@dataclass(frozen=True)
class Difference:
    place: str
    expected: str
    found: str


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
AGENTS_TURN = Speak(AGENT, may_finish=True)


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

    def control_agents(self, scenario: Scenario) -> ControlAgents:
        """Return a competent agent and some bad ones, for checking a simulator."""
        return {}

    def records(self, scenario: Scenario, events: Sequence[Event]) -> Records:
        """Return the data as the episode has left it, by replaying its calls."""
        records, tools = Records(self.tables(scenario)), self.tools(scenario)
        for event in events:
            if isinstance(event, Called):
                for call, result in zip(event.calls, event.results, strict=True):
                    if not result.error:
                        run(tools, records, call)
        return records

    # All below is private to sim2human. Code outside a task asks these, never which task it has.

    is_for_people = True
    # If given, every move starts with one of these, as in `#ANSWER Paris`. Only `carry_out` reads
    # such a move, and a person never sees it as it was written.
    move_keywords: tuple[str, ...] = ()
    # Whether a move can take seconds to carry out, and so must leave the event loop.
    has_slow_moves = False
    # Whether both roles work towards one goal. A solved episode then has the moves of both.
    is_cooperative = False
    # Whether `score` needs neither data nor words, so that it can be checked from an export.
    is_scored_on_decision_alone = False

    @property
    def amount(self) -> Decision | None:
        return self.decision if self.decision and self.decision.is_amount else None

    def stated_decisions(self) -> Mapping[float, Sequence[str]]:
        """Return some amounts, each with several ways for a user to say that it is their choice."""
        return {}

    def require_ready(self) -> None:  # noqa: B027
        """Raise UserError if this machine can't play it."""

    def next_turn(self, events: Sequence[Event], limits: Limits) -> Action:
        """Apply the task's rules. The loop has already dealt with models that failed to reply."""
        if self.greeting and not events:
            return Greet(self.greeting)
        if failure := _tool_failure(events, limits):
            return End(failure)
        messages = spoken(events)
        speaker = self.roles[len(messages) % len(self.roles)]
        empty_tries = len(list(takewhile(is_empty, reversed(events))))
        if empty_tries >= limits.tries_for_a_reply:
            is_agent = speaker == AGENT
            return End(StopReason.EMPTY_REPLY if is_agent else StopReason.UNREADABLE_SIMULATOR)

        user_messages = sum(message.role == USER for message in messages)
        may_finish = user_messages >= limits.min_user_messages
        if any(isinstance(event, Left) for event in events):
            reason = StopReason.FINISHED if may_finish else StopReason.STOPPED_EARLY
        elif speaker == USER and user_messages >= limits.max_user_messages:
            reason = StopReason.MESSAGE_LIMIT
        else:
            return Speak(speaker, may_finish)

        if self.decision and not any(isinstance(event, Decided) for event in events):
            return Decide(USER, self.decision)
        return End(reason)

    def view(self, scenario: Scenario, events: Sequence[Event], role: str) -> list[ChatMessage]:
        """Return the conversation as the model that plays `role` receives it."""
        opening = [ChatMessage(role="system", content=self.prompt(role, scenario))]
        if self.roles[0] == role:
            opening.append(ChatMessage(role="user", content=OPENING_CUE))
        return chat_messages(events, role, opening=opening, name_speakers=len(self.roles) > 2)

    def forced_move(self, scenario: Scenario, events: Sequence[Event], role: str) -> str | None:
        """Return the move if the rules make it, and no model need be asked."""
        return self.greeting if self.greeting and not events else None

    def carry_out(
        self, scenario: Scenario, events: Sequence[Event], turn: Speak | Decide, move: Move
    ) -> Event:
        """Turn a move into the event to record, running any calls in order."""
        if not move.calls:
            return Said(turn.role, move.text)
        records, tools = self.records(scenario, events), self.tools(scenario)
        calls = move.calls[: MAX_CALLS_IN_A_MESSAGE + 1]
        try:
            results = tuple(outcome.result for outcome in run_message(tools, records, calls))
        except Exception as error:
            # A tool's own bug says nothing about the policy.
            raise ModelError(f"a tool of the task crashed: {error!r:.200}") from error
        return Called(turn.role, calls, results, move.text, echo=move.echo)

    def written(self, event: Event) -> str | None:
        """Return the text of the move that made this event, if a model writes any for it."""
        return event.text if isinstance(event, Said | Called) else None

    def scripted_move(
        self, scenario: Scenario, events: Sequence[Event], role: str, *, solves: bool
    ) -> Move | None:
        """Return a scripted player's move, or None where any canned line will do."""
        if not solves or role != AGENT or sum(one.role == USER for one in spoken(events)) != 1:
            return None
        solution = self.solution(scenario)
        made = sum(len(event.calls) for event in events if isinstance(event, Called))
        if calls := solution.calls[made : made + MAX_CALLS_IN_A_MESSAGE]:
            return Move("", calls)
        return Move(solution.text) if solution.text else None

    def solved_episode(self, scenario: Scenario) -> list[Event]:
        """Return an episode that follows `solution`, for a warm start to imitate."""
        events: list[Event] = [Said(AGENT, self.greeting)] if self.greeting else []
        # The user's whole brief stands in for the talk in which an agent would learn it.
        events += [Said(USER, scenario.brief)] if scenario.brief else []
        solution = self.solution(scenario)
        for call in solution.calls:
            called = self.carry_out(scenario, events, AGENTS_TURN, Move("", (call,)))
            # Some reference solutions have calls that fail, and those are nothing to imitate.
            if isinstance(called, Called) and not called.results[0].error:
                events.append(called)
        return [*events, Said(AGENT, solution.text)] if solution.text else events

    def lessons(self, dialogues: Sequence[Sequence[Event]], role: str) -> list[list[Lesson]]:
        """Make a role's chats by rule from a corpus's dialogues, in a group for each step."""
        return []

    async def evaluate_single_agent(  # noqa: B027
        self,
        connect: Callable[[], ChatModel],
        decoding: Decoding,
        *,
        weights: str,
        count: int,
        folder: Path,
        progress: Progress,
    ) -> None:
        """Test a run's selected policy with no user, if the task has such a test, into `folder`."""

    def warnings_for_study(self, draw_pool: Callable[[], Sequence[Scenario]]) -> list[str]:
        """Advise on a study's scenarios. Drawing them may read the task's data, or fail to."""
        return []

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


def _tool_failure(events: Sequence[Event], limits: Limits) -> StopReason | None:
    called = [event for event in events if isinstance(event, Called)]
    if sum(result.error for event in called for result in event.results) > limits.tool_errors:
        return StopReason.TOOL_ERRORS
    unanswered = list(
        takewhile(lambda one: isinstance(one, Called) or is_empty(one), reversed(events))
    )
    # Every model call that this reply may have is used, and none of them spoke.
    return StopReason.CALL_LIMIT if len(unanswered) >= limits.model_calls_for_a_reply else None

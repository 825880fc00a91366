"""Drives the turn loop when every role is played by a model."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from study.dialogue.episode import AGENT, USER, Decided, Episode, Event, Failed, Left, Said
from study.dialogue.loop import (
    Decide,
    End,
    Greet,
    carry_out,
    conclude,
    next_action,
    simulated_turn,
    tools_for,
    view,
    with_user_text,
)
from study.dialogue.model import ChatMessage, Choice, ModelError, Move
from study.dialogue.task import Limits, Scenario, Task
from study.dialogue.tools import ToolSpec
from study.files import derive_seed


class Player(Protocol):
    @property
    def ends_chats(self) -> bool:
        """Whether it chooses when to leave, even in a task that has no stop marker."""

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str: ...

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move: ...

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice: ...


async def play(
    task: Task, scenario: Scenario, players: Mapping[str, Player], *, limits: Limits, seed: int
) -> Episode:
    events: list[Event] = []
    leaves_early = not (task.stop_markers or players[USER].ends_chats)
    while not isinstance(action := next_action(task, events, limits), End):
        if isinstance(action, Greet):
            events.append(Said(AGENT, action.text))
            continue
        player = players[action.role]
        messages = view(task, scenario, events, action.role)
        turn_seed = derive_seed(seed, len(events))
        try:
            if isinstance(action, Decide):
                asked = with_user_text(messages, action.decision.prompt)
                choice = await player.choose(asked, action.decision.options, turn_seed)
                events.append(Decided(action.role, float(choice.option), _expectation(choice)))
            elif action.may_finish and leaves_early and not _owes_a_reply(task, action.role):
                events.append(Left(USER))
            elif tools := tools_for(task, scenario, action.role):
                move = await player.act(messages, tools, turn_seed)
                events.append(carry_out(task, scenario, events, move))
            elif action.role == USER:
                events += simulated_turn(task, await player.speak(messages, turn_seed))
            else:
                events.append(Said(action.role, await player.speak(messages, turn_seed)))
        except ModelError as error:
            events.append(Failed(action.role, error.reason, str(error)))
    return conclude(task, scenario, events, action)


def _owes_a_reply(task: Task, role: str) -> bool:
    """With no decision to follow, the agent's answer to the last message may be what is scored."""
    return role != USER and task.decision is None


def _expectation(choice: Choice) -> float | None:
    if choice.probabilities is None:
        return None
    return sum(float(option) * share for option, share in choice.probabilities.items())

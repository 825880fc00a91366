"""Drives the turn loop when every role is played by a model."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

from study.common.files import derive_seed
from study.dialogue.episode import AGENT, USER, Decided, Episode, Event, Left, Said, StopReason
from study.dialogue.loop import conclude, failed, next_action, no_reply, simulated_turn, tools_for
from study.dialogue.model import (
    ChatMessage,
    ChatModel,
    Choice,
    Decoding,
    ModelError,
    Move,
    OutOfQuota,
    conversation_id,
    in_conversation,
    with_user_text,
)
from study.dialogue.task import Action, Decide, End, Greet, Limits, Scenario, Speak, Task
from study.dialogue.tools import ToolSpec

T = TypeVar("T")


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


@dataclass(frozen=True)
class Prompted:
    """A model that plays its role from the task's prompt alone."""

    # How a subclass changes that, as in "it played with personas".
    manner = ""

    model: ChatModel
    decoding: Decoding

    @property
    def ends_chats(self) -> bool:
        return False

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        return await self.model.text(messages, self.decoding, seed)

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        return await self.model.act(messages, tools, self.decoding, seed)

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        return await self.model.choose(messages, options, seed)


async def play(
    task: Task, scenario: Scenario, players: Mapping[str, Player], *, limits: Limits, seed: int
) -> Episode:
    events: list[Event] = []
    # Not made from the seed: an episode that is played again must not find an old thread.
    episode_id = conversation_id()

    async def write(turn: Speak | Decide) -> Move:
        if (forced := task.forced_move(scenario, events, turn.role)) is not None:
            return Move(forced)
        player, messages = players[turn.role], task.view(scenario, events, turn.role)
        with in_conversation(f"{episode_id}-{turn.role}"):
            if isinstance(turn, Decide):
                return Move(await within_context(partial(player.speak, seed=turn_seed), messages))
            if tools := tools_for(task, scenario, turn.role):
                return await player.act(messages, tools, turn_seed)
            return Move(await player.speak(messages, turn_seed))

    async def record(turn: Speak | Decide, move: Move) -> None:
        carry_out = partial(task.carry_out, scenario, events, turn, move)
        events.append(await asyncio.to_thread(carry_out) if task.has_slow_moves else carry_out())

    leaves_early, is_leaving = not (task.stop_markers or players[USER].ends_chats), False
    while not isinstance(action := next_action(task, events, limits), End):
        if isinstance(action, Greet):
            events.append(Said(AGENT, action.text))
            continue
        turn_seed = derive_seed(seed, len(events))
        try:
            if isinstance(action, Decide) and action.decision.is_amount:
                player = players[action.role]
                with in_conversation(f"{episode_id}-{action.role}"):
                    events.append(await decide(task, scenario, events, action, player, turn_seed))
            elif leaves_early and _may_leave(task, action):
                events.append(Left(USER))
            elif action.role == USER:
                words, is_leaving = simulated_turn(task, (await write(action)).text)
                if words or not is_leaving:
                    await record(action, Move(words))
            else:
                await record(action, await write(action))
        except OutOfQuota:
            # Every other episode would fail as well.
            raise
        except ModelError as error:
            if isinstance(action, Decide):
                events.append(failed(action.role, error))
            else:
                events.append(no_reply(task, events, action.role, error))
        if is_leaving and not _awaits_a_reply(task, following := next_action(task, events, limits)):
            is_leaving = False
            # After a failure, the failure stays the last event.
            if not (isinstance(following, End) and following.reason.is_failure):
                events.append(Left(USER))
    return conclude(task, scenario, events, action)


async def decide(
    task: Task, scenario: Scenario, events: Sequence[Event], turn: Decide, player: Player, seed: int
) -> Decided:
    messages = with_user_text(task.view(scenario, events, turn.role), turn.decision.prompt)
    ask = partial(player.choose, options=turn.decision.options, seed=seed)
    choice = await within_context(ask, messages)
    return Decided(turn.role, float(choice.option), _expectation(choice))


async def within_context(
    ask: Callable[[Sequence[ChatMessage]], Awaitable[T]], messages: Sequence[ChatMessage]
) -> T:
    """Ask a simulator about a chat, leaving out its oldest exchanges until the rest fits."""
    while True:
        try:
            return await ask(messages)
        except ModelError as error:
            if error.reason is not StopReason.CONTEXT_LIMIT or len(messages) < 4:
                raise
            messages = [messages[0], *messages[3:]]


def _may_leave(task: Task, action: Action) -> bool:
    return isinstance(action, Speak) and action.may_finish and not _owes_a_reply(task, action.role)


def _awaits_a_reply(task: Task, action: Action) -> bool:
    """A simulator may agree and write its stop marker at once, and the agent has yet to act."""
    if not isinstance(action, Speak) or action.role == USER:
        return False
    return bool(task.stop_markers) or _owes_a_reply(task, action.role)


def _owes_a_reply(task: Task, role: str) -> bool:
    """With no decision to follow, the agent's answer to the last message may be what is scored."""
    return role != USER and task.decision is None


def _expectation(choice: Choice) -> float | None:
    if choice.probabilities is None:
        return None
    return sum(float(option) * share for option, share in choice.probabilities.items())

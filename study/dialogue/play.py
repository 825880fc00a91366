"""Drives the turn loop when every role is played by a model."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Protocol, TypeVar

from study.common.files import derive_seed
from study.dialogue.episode import AGENT, USER, Decided, Episode, Event, Left, Said, StopReason
from study.dialogue.game import Game
from study.dialogue.loop import (
    Action,
    Decide,
    End,
    Greet,
    Speak,
    carry_out,
    conclude,
    failed,
    next_action,
    no_reply,
    simulated_turn,
    tools_for,
    view,
    with_user_text,
)
from study.dialogue.model import ChatMessage, Choice, ModelError, Move, storable
from study.dialogue.task import Limits, Scenario, Task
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


async def play(
    task: Task, scenario: Scenario, players: Mapping[str, Player], *, limits: Limits, seed: int
) -> Episode:
    if isinstance(task, Game):
        return await _play_game(task, scenario, players, limits, seed)
    events: list[Event] = []
    leaves_early, is_leaving = not (task.stop_markers or players[USER].ends_chats), False
    while not isinstance(action := next_action(task, events, limits), End):
        if isinstance(action, Greet):
            events.append(Said(AGENT, action.text))
            continue
        player = players[action.role]
        messages = view(task, scenario, events, action.role)
        turn_seed = derive_seed(seed, len(events))
        try:
            if isinstance(action, Decide):
                ask = partial(player.choose, options=action.decision.options, seed=turn_seed)
                choice = await within_context(ask, with_user_text(messages, action.decision.prompt))
                events.append(Decided(action.role, float(choice.option), _expectation(choice)))
            elif action.may_finish and leaves_early and not _owes_a_reply(task, action.role):
                events.append(Left(USER))
            elif tools := tools_for(task, scenario, action.role):
                move = await player.act(messages, tools, turn_seed)
                events.append(carry_out(task, scenario, events, move))
            elif action.role == USER:
                words, is_leaving = simulated_turn(task, await player.speak(messages, turn_seed))
                if words or not is_leaving:
                    events.append(Said(USER, words))
            else:
                events.append(Said(action.role, await player.speak(messages, turn_seed)))
        except ModelError as error:
            events.append(_without_a_move(task, events, action, error))
        if is_leaving and not _awaits_a_reply(task, following := next_action(task, events, limits)):
            is_leaving = False
            # After a failure, the failure stays the last event.
            if not (isinstance(following, End) and following.reason.is_failure):
                events.append(Left(USER))
    return conclude(task, scenario, events, action)


async def _play_game(
    game: Game, scenario: Scenario, players: Mapping[str, Player], limits: Limits, seed: int
) -> Episode:
    events: list[Event] = []
    while not isinstance(action := next_action(game, events, limits), End):
        assert isinstance(action, Speak | Decide)
        try:
            if (text := game.forced_move(scenario, events, action.role)) is None:
                messages = game.view(scenario, events, action.role)
                ask = partial(players[action.role].speak, seed=derive_seed(seed, len(events)))
                asked = (
                    within_context(ask, messages) if isinstance(action, Decide) else ask(messages)
                )
                text = storable(await asked)
            move = partial(game.carry_out, scenario, events, action, text)
            events.append(await asyncio.to_thread(move) if game.blocks else move())
        except ModelError as error:
            events.append(_without_a_move(game, events, action, error))
    return conclude(game, scenario, events, action)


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


def _without_a_move(
    task: Task, events: Sequence[Event], action: Speak | Decide, error: ModelError
) -> Event:
    if isinstance(action, Decide):
        return failed(action.role, error)
    return no_reply(task, events, action.role, error)


def _awaits_a_reply(task: Task, action: Action) -> bool:
    """A simulator may agree and write its stop marker at once, and the agent has yet to act."""
    if not isinstance(action, Speak) or action.role == USER:
        return False
    return bool(task.stop_markers) or _owes_a_reply(task, action.role)


def scripted_game(game: Game, scenario: Scenario) -> list[Event]:
    """Return the moves of players who know the solution, up to the first that is not theirs."""
    events: list[Event] = []
    while isinstance(action := next_action(game, events, game.limits), Speak | Decide):
        if action.role not in game.roles:
            break
        text = game.forced_move(scenario, events, action.role)
        text = text or game.scripted_move(scenario, events, action.role, solves=True)
        events.append(game.carry_out(scenario, events, action, text))
    return events


def _owes_a_reply(task: Task, role: str) -> bool:
    """With no decision to follow, the agent's answer to the last message may be what is scored."""
    return role != USER and task.decision is None


def _expectation(choice: Choice) -> float | None:
    if choice.probabilities is None:
        return None
    return sum(float(option) * share for option, share in choice.probabilities.items())

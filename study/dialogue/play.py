"""Drives the turn loop when every role is played by a model."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from study.dialogue.episode import USER, Decided, Episode, Event, Failed, Left, Said
from study.dialogue.loop import Decide, End, conclude, next_action, view, with_user_text
from study.dialogue.model import ChatMessage, Choice, ModelError
from study.dialogue.task import Limits, Scenario, Task
from study.files import derive_seed


class Player(Protocol):
    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str: ...

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice: ...


async def play(
    task: Task, scenario: Scenario, players: Mapping[str, Player], *, limits: Limits, seed: int
) -> Episode:
    events: list[Event] = []
    while not isinstance(action := next_action(task, events, limits), End):
        player = players[action.role]
        messages = view(task, scenario, events, action.role)
        turn_seed = derive_seed(seed, len(events))
        try:
            if isinstance(action, Decide):
                asked = with_user_text(messages, action.decision.prompt)
                choice = await player.choose(asked, action.decision.options, turn_seed)
                events.append(Decided(action.role, float(choice.option), _expectation(choice)))
            elif action.may_finish:
                events.append(Left(USER))
            else:
                events.append(Said(action.role, await player.speak(messages, turn_seed)))
        except ModelError as error:
            events.append(Failed(action.role, error.reason, str(error)))
    return conclude(task, scenario, events, action)


def _expectation(choice: Choice) -> float | None:
    if choice.probabilities is None:
        return None
    return sum(float(option) * share for option, share in choice.probabilities.items())

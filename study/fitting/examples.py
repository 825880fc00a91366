"""A dialogue as the questions that a fitted simulator would be asked, with the person's answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from study.dialogue.episode import AGENT, USER
from study.dialogue.model import ChatMessage, with_user_text
from study.dialogue.task import Task
from study.fitting.transcripts import Dialogue
from study.simulators.fit_record import State
from study.simulators.fitted_player import (
    FINISH,
    LEAVE,
    REPLY,
    STATE_CUE,
    STEPS,
    TURN_STATES,
    asked_for_step,
    has_spoken,
    in_state,
    state_label,
    with_control,
)


@dataclass(frozen=True)
class Lesson:
    kind: Literal["step", "state", "words", "outcome"]
    messages: list[ChatMessage]
    answer: str
    # A choice is learnt among its options alone, or they would turn up in the simulator's words.
    options: Sequence[str] = ()


def lessons(
    dialogue: Dialogue, setting: Task, *, given: State, by_message: Sequence[State] = ()
) -> Iterator[Lesson]:
    """`given` holds for the whole dialogue. Only the dynamic control has states `by_message`."""
    turns, states = dialogue.turns, iter(_by_turn(dialogue, by_message))

    def seen(count: int) -> list[ChatMessage]:
        return with_control(setting.view(dialogue.scenario, turns[:count], USER), given)

    for at, turn in enumerate(turns):
        if turn.role != USER:
            continue
        messages = seen(at)
        if has_spoken(messages):
            step = FINISH if dialogue.left and at == len(turns) - 1 else REPLY
            yield Lesson("step", asked_for_step(messages), step, STEPS)
        if state := next(states, None):
            asked = with_user_text(messages, STATE_CUE)
            yield Lesson("state", asked, state_label(state), [*map(state_label, TURN_STATES)])
        yield Lesson("words", in_state(messages, state or given), turn.text)
    whole = seen(len(turns))
    if dialogue.left and turns[-1].role == AGENT:
        yield Lesson("step", asked_for_step(whole), LEAVE, STEPS)
    if (decision := setting.decision) and dialogue.outcome is not None:
        asked = with_user_text(whole, decision.prompt)
        yield Lesson("outcome", asked, decision.nearest(dialogue.outcome), decision.options)


def _by_turn(dialogue: Dialogue, by_message: Sequence[State]) -> list[State]:
    """Messages in a row are one turn, and the last one's state is that of them all."""
    roles = [*(one.role for one in dialogue.messages), AGENT]
    ends = [roles[at + 1] != USER for at, role in enumerate(roles) if role == USER]
    return [state for state, is_last in zip(by_message, ends, strict=False) if is_last]

from collections.abc import Sequence
from typing import Protocol, cast

from study.dialogue.episode import AGENT, Episode, Event
from study.dialogue.loop import conclude, failed, next_action
from study.dialogue.model import ChatMessage, Decoding, ModelError, Move
from study.dialogue.play import Prompted
from study.dialogue.task import End, Limits, Scenario, Speak, Task
from study.runs.conditions.self_training import SelfTraining
from study.tasks.qa import QuestionAnswering
from study.tasks.qa.corpora import find_question
from study.tasks.qa.f1 import f1
from study.tasks.qa.prompts import ANSWER, HEDGE, SEARCH
from study.tasks.qa.rules import read_move


class ContinuesReplies(Protocol):
    async def continued(
        self, messages: Sequence[ChatMessage], opening: str, decoding: Decoding, seed: int
    ) -> str:
        """Return the rest of a reply that is made to begin with `opening`."""
        ...


async def forced_answer(
    model: ContinuesReplies, messages: Sequence[ChatMessage], decoding: Decoding, seed: int
) -> str:
    """Return what the model answers when it may neither search nor hedge."""
    text = await model.continued(messages, f"#{ANSWER}", decoding, seed)
    # It may go straight on to another move, which is no answer.
    _, answer = read_move(f"#{ANSWER} {text}", [ANSWER]) or ("", "")
    return answer


class ActionSupervision(SelfTraining):
    """One helper imitates what it should have done: answer, search and answer, or hedge."""

    name = "action-supervision"

    def variants(self, task: Task) -> dict[str, Task]:
        assert isinstance(task, QuestionAnswering)
        return {library: task.alone(library) for library in task.self_play_libraries}

    async def play(
        self, task: Task, scenario: Scenario, policy: Prompted, limits: Limits, seed: int
    ) -> Episode:
        """Write the episode from whether the policy is right with and without a search."""
        assert isinstance(task, QuestionAnswering)
        model, accepted = cast("ContinuesReplies", policy.model), find_question(scenario.id).answers

        def after(*moves: str) -> list[Event]:
            events: list[Event] = []
            waiting = list(moves)
            while isinstance(action := next_action(task, events, task.limits), Speak):
                text = task.forced_move(scenario, events, action.role)
                if text is None and not waiting:
                    break
                events.append(
                    task.carry_out(scenario, events, action, Move(text or waiting.pop(0)))
                )
            return events

        async def answer_after(*moves: str) -> tuple[str, bool]:
            seen = task.view(scenario, after(*moves), AGENT)
            answer = await forced_answer(model, seen, policy.decoding, seed)
            return answer or "unknown", f1(answer, accepted) >= self.threshold

        try:
            remembered, is_right = await answer_after()
            events = after(f"#{ANSWER if is_right else HEDGE} {remembered}")
            if not is_right:
                found, is_right = await answer_after(f"#{SEARCH}")
                events = after(f"#{SEARCH}", f"#{ANSWER} {found}") if is_right else events
        except ModelError as error:
            events = [failed(AGENT, error)]
        end = next_action(task, events, task.limits)
        assert isinstance(end, End)
        return conclude(task, scenario, events, end)

    def kept(self, rewards: Sequence[float]) -> range:
        return range(len(rewards))

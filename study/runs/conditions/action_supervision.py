from collections.abc import Sequence

from study.dialogue.episode import AGENT, Episode, Event
from study.dialogue.loop import conclude, failed, next_action
from study.dialogue.model import ModelError, Move
from study.dialogue.play import Prompted
from study.dialogue.task import End, Limits, Scenario, Speak, Task
from study.runs.conditions.self_training import SelfTraining
from study.tasks.qa import QuestionAnswering
from study.tasks.qa.corpora import find_question
from study.tasks.qa.f1 import f1
from study.tasks.qa.prompts import ANSWER, HEDGE, SEARCH
from study.tasks.qa.single_agent_eval import forced_answer


class ActionSupervision(SelfTraining):
    """One helper imitates what it should have done: answer, search and answer, or hedge."""

    name = "action-supervision"

    def variants(self, task: Task) -> dict[str, Task]:
        assert isinstance(task, QuestionAnswering)
        return {library: task.single_agent(library) for library in task.self_play_libraries}

    async def play(
        self, task: Task, scenario: Scenario, policy: Prompted, limits: Limits, seed: int
    ) -> Episode:
        """Write the episode from whether the policy is right with and without a search."""
        assert isinstance(task, QuestionAnswering)
        accepted = find_question(scenario.id).answers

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
            answer = await forced_answer(policy.model, seen, policy.decoding, seed)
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

from collections.abc import Sequence
from typing import ClassVar

from study.dialogue.episode import AGENT, USER, Episode
from study.dialogue.play import Prompted, play
from study.dialogue.task import Limits, Scenario, Task
from study.runs.conditions.condition import Description
from study.runs.conditions.self_training import ITSELF, SelfTraining
from study.tasks.qa import QuestionAnswering


class SelfPlay(SelfTraining):
    """The policy plays an asker and two helpers, and imitates each group's best episode."""

    name = "self-play"
    policy_parts = (AGENT, AGENT, USER)
    description = Description(
        update_schedule="the policy itself, as the asker of two anonymous helpers"
    )
    names_helpers: ClassVar[bool] = False

    def variants(self, task: Task) -> dict[str, Task]:
        assert isinstance(task, QuestionAnswering)
        variant = task.in_self_play(names_helpers=self.names_helpers, search_cost=self.search_cost)
        return {ITSELF: variant}

    async def play(
        self, task: Task, scenario: Scenario, policy: Prompted, limits: Limits, seed: int
    ) -> Episode:
        players = dict.fromkeys(task.roles, policy)
        return await play(task, scenario, players, limits=limits, seed=seed)

    def kept(self, rewards: Sequence[float]) -> list[int]:
        best = max(rewards, default=0)
        return [rewards.index(best)] if best >= self.threshold else []

"""What question answering's conditions share: the policy imitates episodes of its own making."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from study.dialogue.episode import Episode
from study.dialogue.play import Prompted
from study.dialogue.task import Limits, Scenario, Task
from study.runs.conditions.condition import Condition, OnlyFor
from study.tasks.qa import QuestionAnswering
from study.tasks.qa.rules import SEARCH_COST

# What the log calls the simulator when the policy plays every part.
ITSELF = "itself"


class SelfTraining(Condition):
    table = "self_training"
    only_for = OnlyFor(QuestionAnswering, "question answering")
    user = "policy"
    # Outcomes whose means are logged at each step.
    logged: ClassVar[tuple[str, ...]] = ("f1", "searches", "malformed")

    # The least reward of an episode that is learnt from, or the least F1 of a right answer.
    threshold: float = Field(0.5, gt=0, le=1)
    search_cost: float = Field(SEARCH_COST, ge=0, le=1)
    episodes_a_batch: int = Field(4, ge=1)

    @abstractmethod
    def variants(self, task: Task) -> dict[str, Task]:
        """Return the forms of the task that episodes take in turn, by their names in the log."""

    @abstractmethod
    async def play(
        self, task: Task, scenario: Scenario, policy: Prompted, limits: Limits, seed: int
    ) -> Episode:
        """Make an episode of one of the variants."""

    @abstractmethod
    def kept(self, rewards: Sequence[float]) -> Sequence[int]:
        """Return the places of the episodes of one group that are imitated."""

    def most_kept(self, group_size: int) -> int:
        """How many of a group can be imitated, for the estimate."""
        return len(self.kept([1.0] * group_size))

import random
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import Field

from study.runs.conditions.condition import NOT_IN_THE_RECIPE, Condition, Description
from study.runs.manifest import Manifest


class Population(Condition):
    """The simulator learns beside the policy, which meets a pool of its latest snapshots."""

    name = "population"
    table = "population"
    user = "co-trained"
    has_pool = True

    size: int = Field(5, ge=2, le=64)
    every: int = Field(4, ge=1)

    def check(self, *, steps: int) -> None:
        if self.every >= steps:
            raise ValueError(
                "population.every: no snapshot would join the pool before the last step. Set it "
                "below update.steps."
            )

    def pick(self, names: Sequence[str], *, step: int, episode: int, rng: random.Random) -> str:
        return rng.choice(names)

    @property
    def pool_size(self) -> int:
        return self.size

    def joins_pool(self, step: int) -> bool:
        return step % self.every == 0

    @classmethod
    def describe(cls, settings: Mapping[str, Any], manifest: Manifest) -> Description:
        schedule = "co-trained at every step, and met as snapshots from a pool"
        size, every = settings.get("size"), settings.get("every")
        if not (isinstance(size, int) and isinstance(every, int)):
            return Description(update_schedule=schedule, pool_rule=NOT_IN_THE_RECIPE)
        steps = "step" if every == 1 else f"{every} steps"
        rule = (
            f"the trained simulator joins the pool at the start and every {steps}; the latest "
            f"{size} snapshots stay, and each episode draws one of them uniformly"
        )
        return Description(update_schedule=schedule, pool_rule=rule)

"""The `[panel]` table of a protocol."""

from typing import Self

from pydantic import Field, model_validator

from study.common.documents import Document, Fault, Faults
from study.dialogue.model import Decoding
from study.simulators.members import Member

MAX_EPISODES = 10_000


class PanelPlan(Document):
    """What is left out comes from the panel of the first trained arm's run."""

    # For each arm and simulator.
    episodes: int | None = Field(None, ge=2, le=MAX_EPISODES)
    seed: int | None = None
    simulator_decoding: Decoding | None = None
    # Those listed then join the run's own, and don't replace them.
    keep_run_simulators: bool = False
    simulators: tuple[Member, ...] = ()

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = [member.name for member in self.simulators]
        for index, name in enumerate(names):
            if name in names[:index]:
                message = f"the name {name!r} is used twice. Rename one."
                raise Faults([Fault(("simulators", index, "name"), message)])
        return self

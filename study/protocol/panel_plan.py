"""The `[panel]` table of a protocol."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from study.common.documents import Document, Fault, Faults, Label
from study.dialogue.model import Decoding
from study.simulators.members import Member

MAX_EPISODES = 10_000


class PanelPlan(Document):
    """What is left out comes from the panel of the first trained arm's run."""

    episodes: Annotated[int | None, Label("Episodes", "For each arm and simulator.")] = Field(
        None, ge=2, le=MAX_EPISODES
    )
    seed: Annotated[int | None, Label("Seed", "The same for every arm and simulator.")] = None
    simulator_decoding: Decoding | None = None
    keep_run_simulators: Annotated[
        bool, Label("Keep the run's simulators beside those listed here")
    ] = False
    simulators: tuple[Member, ...] = ()

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        names = [member.name for member in self.simulators]
        for index, name in enumerate(names):
            if name in names[:index]:
                message = f"the name {name!r} is used twice. Rename one."
                raise Faults([Fault(("simulators", index, "name"), message)])
        return self

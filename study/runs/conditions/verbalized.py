from collections.abc import Mapping
from typing import Any

from pydantic import Field

from study.dialogue.model import ChatModel, Decoding
from study.runs.conditions.condition import NOT_IN_THE_RECIPE, Condition, Description
from study.runs.manifest import Manifest
from study.simulators.players import REQUEST, Draw, Verbalized

_DRAWS = {"prob": "by its stated probability", "random": "uniformly"}


class VerbalizedSampling(Condition):
    """The frozen simulator lists several replies with probabilities, and one of them is sent."""

    name = "verbalized"
    table = "verbalized"

    candidates: int = Field(5, ge=2, le=10)
    draw: Draw = "prob"

    def players(self, model: ChatModel, decoding: Decoding) -> list[Verbalized]:
        return [Verbalized(model, decoding, self.candidates, self.draw)]

    @classmethod
    def describe(cls, settings: Mapping[str, Any], manifest: Manifest) -> Description:
        count, how = settings.get("candidates"), _DRAWS.get(str(settings.get("draw")))
        if not (isinstance(count, int) and how):
            return Description(prompt_line=NOT_IN_THE_RECIPE, sampling=NOT_IN_THE_RECIPE)
        return Description(
            prompt_line=REQUEST.format(count=count),
            sampling=f"lists {count} replies, and one is drawn {how}",
        )

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from study.common.documents import Text
from study.dialogue.model import ChatModel, Decoding
from study.runs.conditions.condition import NOT_IN_THE_RECIPE, Condition, Description
from study.runs.manifest import Manifest
from study.simulators.players import PERSONAS, InPersona


class Persona(Condition):
    """The frozen simulator takes on a persona, drawn anew for each episode."""

    name = "persona"
    table = "persona"

    personas: tuple[Text, ...] = Field(PERSONAS, min_length=2)

    def players(self, model: ChatModel, decoding: Decoding) -> list[InPersona]:
        return [InPersona(model, decoding, persona) for persona in self.personas]

    @classmethod
    def describe(cls, settings: Mapping[str, Any], manifest: Manifest) -> Description:
        personas = settings.get("personas")
        if not (isinstance(personas, list) and all(isinstance(one, str) for one in personas)):
            return Description(prompt_line=NOT_IN_THE_RECIPE, personas=NOT_IN_THE_RECIPE)
        return Description(prompt_line="{persona}", personas=personas)

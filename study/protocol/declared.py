"""What a researcher says of an arm that was trained elsewhere. Nothing verifies it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import Field, model_validator

from study.common.documents import Document, Label, Name, Text
from study.runs.conditions import CONDITIONS
from study.simulators.members import Member, Use
from study.simulators.weights import Weights, last_part


@dataclass(frozen=True)
class DeclaredSimulator:
    model: str
    family: str
    use: Use

    def is_model_of(self, member: Member) -> bool:
        """Gateways put a maker's name before a model's, as in openai/gpt-4o-mini."""
        source = member.source
        model = source.base if isinstance(source, Weights) else source.model
        return last_part(model).casefold() == last_part(self.model).casefold()

    def is_family_of(self, member: Member) -> bool:
        return self.is_model_of(member) or self.family.casefold() == member.family.casefold()


class Declared(Document):
    condition: Annotated[
        Name | None,
        Label(
            "Declared training condition",
            "If it was trained elsewhere. The receipt shows your word as declared, not verified.",
            suggestions=lambda _: list(CONDITIONS),
            wide=True,
        ),
    ] = None
    # Each simulator's family, by its model's name.
    trained_against: Annotated[
        dict[Text, Name],
        Label(
            "Simulators that it was trained against",
            "A model and its family on each line, such as gpt-4o-mini = gpt.",
        ),
    ] = Field(default_factory=dict, max_length=100)
    selected_on: Annotated[
        dict[Text, Name],
        Label("Simulators that chose its checkpoint", "A model and its family on each line."),
    ] = Field(default_factory=dict, max_length=100)

    @property
    def simulators(self) -> list[DeclaredSimulator]:
        return [
            *(DeclaredSimulator(*one, "training") for one in self.trained_against.items()),
            *(DeclaredSimulator(*one, "selection") for one in self.selected_on.items()),
        ]

    def relatives_of(self, member: Member) -> Iterator[DeclaredSimulator]:
        """Yield the simulators that keep a panel's member from being as unseen as it says."""
        if member.use == "held-out":
            yield from (one for one in self.simulators if one.is_family_of(member))

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if self.condition is None:
            raise ValueError("say how it was trained, with `condition`.")
        return self

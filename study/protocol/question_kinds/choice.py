"""One of a list of options."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from study.common.documents import Label, Text, repeated
from study.protocol.questions import Question, Widget


class ChoiceQuestion(Question):
    title = "Choice"
    has_choices = True

    kind: str = "choice"
    options: Annotated[
        tuple[Text, ...], Label("Options", "One on each line.", rows=4, wide=True)
    ] = Field(min_length=2)

    @model_validator(mode="after")
    def _options_differ(self) -> Self:
        if option := repeated(self.options):
            raise ValueError(f"the option {option!r} is listed twice. Remove one.")
        return self

    def parse(self, typed: str) -> str:
        return typed

    @property
    def choices(self) -> tuple[str, ...]:
        return self.options

    @property
    def widget(self) -> Widget:
        return Widget("options")

    @property
    def codebook_wording(self) -> str:
        return "the option that was chosen"

    @property
    def preregistration_wording(self) -> str:
        return ", ".join(f"“{option}”" for option in self.options)

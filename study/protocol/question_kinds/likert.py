"""A rating from 1 to `points`, with a label at each end."""

from typing import Annotated

from pydantic import Field

from study.common.documents import Label, Text
from study.protocol.questions import Question, Widget


class LikertQuestion(Question):
    title = "Likert scale"
    is_numeric = has_choices = True
    column_type = "integer"

    kind: str = "likert"
    points: Annotated[int, Label("Points on the scale")] = Field(7, ge=2, le=11)
    low: Annotated[Text, Label("Label for the lowest")]
    high: Annotated[Text, Label("Label for the highest")]
    reversed: Annotated[bool, Label("Reverse the scale in the analysis")] = False

    def parse(self, typed: str) -> int:
        return int(typed)

    @property
    def choices(self) -> tuple[str, ...]:
        return tuple(str(point) for point in range(1, self.points + 1))

    @property
    def bounds(self) -> tuple[int, int]:
        return 1, self.points

    @property
    def widget(self) -> Widget:
        return Widget("scale", ends=(self.low, self.high))

    @property
    def codebook_wording(self) -> str:
        return f"1 is “{self.low}”, and {self.points} is “{self.high}”"

    @property
    def preregistration_wording(self) -> str:
        return f"1 = “{self.low}” to {self.points} = “{self.high}”"

"""A number within a range, to two decimal places."""

import re
from typing import Annotated, Self

from pydantic import model_validator

from study.common.documents import Label
from study.protocol.questions import Question, Widget

# Phone keypads in many countries offer only a comma. Two decimals at most keeps "1,000" from being
# read as one.
_NUMBER = re.compile(r"-?([0-9]{1,15}([.,][0-9]{0,2})?|[.,][0-9]{1,2})")


class NumberQuestion(Question):
    title = "Number"
    is_numeric = True
    column_type = "number"

    kind: str = "number"
    minimum: Annotated[float, Label("Minimum")]
    maximum: Annotated[float, Label("Maximum")]
    unit: Annotated[str, Label("Unit")] = ""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.minimum >= self.maximum:
            raise ValueError("`minimum` must be less than `maximum`.")
        return self

    def parse(self, typed: str) -> float:
        remedy = f"Enter a number from {self.minimum:g} to {self.maximum:g}"
        digits = typed.removeprefix(self.unit).removesuffix(self.unit).strip()
        if not _NUMBER.fullmatch(digits):
            raise ValueError(f"{remedy}, with no more than two decimal places")
        # Adding 0.0 turns -0.0 into 0.0.
        value = float(digits.replace(",", ".")) + 0.0
        if not self.minimum <= value <= self.maximum:
            raise ValueError(remedy)
        return value

    @property
    def bounds(self) -> tuple[float, float]:
        return self.minimum, self.maximum

    @property
    def simulated_answers(self) -> list[str]:
        low, high = self.bounds
        amounts = (round(low + (high - low) * step / 8, 2) for step in range(9))
        return [f"{amount:.2f}" for amount in dict.fromkeys(amounts) if low <= amount <= high]

    @property
    def widget(self) -> Widget:
        hint = f"From {self.unit}{self.minimum:g} to {self.unit}{self.maximum:g}"
        # A phone's decimal keypad has no minus sign.
        keypad = {"inputmode": "decimal"} if self.minimum >= 0 else {}
        return Widget("input", hint, unit=self.unit, attributes=keypad)

    @property
    def codebook_wording(self) -> str:
        return f"in {self.unit}" if self.unit else "a number"

    @property
    def preregistration_wording(self) -> str:
        return f"a number from {self.minimum:g} to {self.maximum:g}"

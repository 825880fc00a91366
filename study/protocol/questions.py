"""Questions put to participants, and the reading of their answers."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from study.common.documents import Document, Text, repeated
from study.dialogue.model import storable
from study.dialogue.task import Decision

MAX_ANSWER_CHARACTERS = 2000

Answer = str | int | float | None


def _column_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise ValueError(
            f"{name!r} can't name a column. Use up to 40 lower-case letters, digits and "
            "underscores, starting with a letter."
        )
    return name


ColumnName = Annotated[str, AfterValidator(_column_name)]

_KEYS_OF_KIND = {
    "likert": ("low", "high"),
    "choice": ("options",),
    "number": ("minimum", "maximum"),
    "text": (),
}


class Question(Document):
    name: ColumnName
    kind: Literal["likert", "choice", "number", "text"]
    prompt: Text
    required: bool = True
    # The right answer, which makes this a comprehension or attention check.
    answer: Text | int | None = None

    points: int = Field(7, ge=2, le=11)
    low: Text | None = None
    high: Text | None = None
    reversed: bool = False
    options: tuple[Text, ...] | None = Field(None, min_length=2)
    minimum: float | None = None
    maximum: float | None = None
    unit: str = ""

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        for kind, keys in _KEYS_OF_KIND.items():
            for key in keys:
                if kind == self.kind and getattr(self, key) is None:
                    raise ValueError(f"a {kind} question needs `{key}`. Add it.")
                if kind != self.kind and getattr(self, key) is not None:
                    raise ValueError(f"`{key}` is for {kind} questions only. Remove it.")
        if self.reversed and self.kind != "likert":
            raise ValueError("`reversed` is for likert questions only. Remove it.")
        if self.kind == "number" and self.bounds[0] >= self.bounds[1]:
            raise ValueError("`minimum` must be less than `maximum`.")
        if option := repeated(self.choices):
            raise ValueError(f"the option {option!r} is listed twice. Remove one.")
        if self.answer is not None and str(self.answer) not in self.choices:
            raise ValueError(
                f"`answer` must be one of this question's choices: {', '.join(self.choices)}."
                if self.choices
                else "only a likert or choice question can have an `answer`. Remove it."
            )
        return self

    @property
    def choices(self) -> tuple[str, ...]:
        if self.kind == "likert":
            return tuple(str(point) for point in range(1, self.points + 1))
        return self.options or ()

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("likert", "number")

    @property
    def bounds(self) -> tuple[float, float]:
        if self.minimum is None or self.maximum is None:
            return 1, self.points
        return self.minimum, self.maximum

    def is_failed_by(self, answer: Answer) -> bool:
        return self.answer is not None and str(answer) != str(self.answer)

    def score(self, answer: Answer) -> float | None:
        """The one place where a reversed item is recoded."""
        if answer is None:
            return None
        return self.points + 1 - float(answer) if self.reversed else float(answer)

    def read(self, typed: str) -> Answer:
        """Return the answer, or raise ValueError with what the participant should do."""
        typed = clean_text(typed)
        if not typed and not self.required:
            return None
        if self.kind == "number":
            return self._read_number(typed)
        if self.kind == "text":
            if not typed:
                raise ValueError("Enter an answer")
            if len(typed) > MAX_ANSWER_CHARACTERS:
                raise ValueError(f"Shorten your answer to {MAX_ANSWER_CHARACTERS:,} characters")
            return typed
        if typed not in self.choices:
            raise ValueError("Select an answer")
        return int(typed) if self.kind == "likert" else typed

    def _read_number(self, typed: str) -> float:
        low, high = self.bounds
        digits = typed.removeprefix(self.unit).removesuffix(self.unit).strip()
        # Phone keypads in many countries offer only a comma. Two decimals at most keeps
        # "1,000" from being read as one.
        if not re.fullmatch(r"-?([0-9]{1,15}([.,][0-9]{0,2})?|[.,][0-9]{1,2})", digits):
            raise ValueError(
                f"Enter a number from {low:g} to {high:g}, with no more than two decimal places"
            )
        value = float(digits.replace(",", ".")) + 0.0
        if not low <= value <= high:
            raise ValueError(f"Enter a number from {low:g} to {high:g}")
        return value


def heading(name: str) -> str:
    return name.replace("_", " ").capitalize()


def clean_text(typed: str) -> str:
    return storable(typed).replace("\r\n", "\n").strip()


def read_answers(
    questions: Sequence[Question], form: Mapping[str, str]
) -> tuple[dict[str, Answer], dict[str, str]]:
    """Return the answers and the errors, each by the question's name."""
    answers, errors = {}, {}
    for question in questions:
        try:
            answers[question.name] = question.read(form.get(question.name, ""))
        except ValueError as error:
            errors[question.name] = str(error)
    return answers, errors


def decision_question(decision: Decision) -> Question:
    if not decision.is_amount:
        return Question(name="answer", kind="text", prompt=decision.question)
    return Question(
        name="amount",
        kind="number",
        prompt=decision.question,
        minimum=decision.minimum,
        maximum=decision.maximum,
        unit=decision.unit,
    )

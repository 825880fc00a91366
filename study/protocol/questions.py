"""What every kind of question has in common. The kinds are in `question_kinds/`."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from study.common.documents import Document, Label, Text
from study.dialogue.model import storable

Answer = str | int | float | None


def _column_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
        raise ValueError(
            f"{name!r} can't name a column. Use up to 40 lower-case letters, digits and "
            "underscores, starting with a letter."
        )
    return name


ColumnName = Annotated[str, AfterValidator(_column_name)]
COLUMN_LABEL = Label("Name", "Its column in the data: lower-case letters, digits and underscores.")


@dataclass(frozen=True)
class Widget:
    """How a participant or a rater is asked. `templates/questions.html` draws it."""

    # `options` is a column of radio buttons for the question's choices, and `scale` a row of them.
    control: Literal["options", "scale", "input", "textarea"]
    hint: str = ""
    # The labels of the lowest and the highest answer.
    ends: tuple[str, str] | None = None
    # For an input. A unit, even an empty one, makes it narrow enough for a number.
    unit: str | None = None
    attributes: Mapping[str, str | float] = field(default_factory=dict)


class Question(Document):
    """A kind of question subclasses this, and declares the keys that it uses as labelled fields."""

    # The kind's name in the editor.
    title: ClassVar[str]
    # A kind that sets one of these defines `bounds` or `choices`. With neither, it is free text.
    is_numeric: ClassVar[bool] = False
    has_choices: ClassVar[bool] = False
    # The type of its column in the codebook.
    column_type: ClassVar[Literal["text", "integer", "number"]] = "text"

    name: Annotated[ColumnName, COLUMN_LABEL]
    kind: str
    prompt: Annotated[Text, Label("Question", rows=2)]
    required: Annotated[bool, Label("An answer is required")] = True
    # The right answer, which makes this a comprehension or attention check.
    answer: Annotated[
        Text | int | None,
        Label(
            "Instructed answer",
            "Makes this an attention check. Give one of the options, or a point of the scale.",
            wide=True,
        ),
    ] = None

    # Format 1 stores these keys with every question, so they are part of each registration's hash.
    # A new key goes in its own kind's class: one that was added here would change those hashes.
    points: int = Field(7, ge=2, le=11)
    low: Text | None = None
    high: Text | None = None
    reversed: bool = False
    options: tuple[Text, ...] | None = Field(None, min_length=2)
    minimum: float | None = None
    maximum: float | None = None
    unit: str = ""

    @abstractmethod
    def parse(self, typed: str) -> Answer:
        """Return the answer to store, or raise ValueError with what the participant should do."""

    @property
    @abstractmethod
    def widget(self) -> Widget: ...

    @property
    @abstractmethod
    def codebook_wording(self) -> str:
        """What an answer means, for the brackets after the prompt in the codebook."""

    @property
    @abstractmethod
    def preregistration_wording(self) -> str:
        """The possible answers, for the brackets after the prompt in the preregistration."""

    @property
    def choices(self) -> tuple[str, ...]:
        return ()

    @property
    def bounds(self) -> tuple[float, float]:
        """The range of a numeric answer, which is also that of an outcome made from it."""
        raise NotImplementedError(f"A {self.kind} question has no bounds.")

    @property
    def simulated_answers(self) -> Sequence[str]:
        """What a participant in a rehearsal may type."""
        return self.choices or ["A simulated answer."]

    @classmethod
    def own_keys(cls) -> list[str]:
        """The keys that this kind labels, besides those that every kind has."""
        common = Label.of_fields(Question)
        return [key for key in Label.of_fields(cls) if key not in common]

    @property
    def is_free_text(self) -> bool:
        """Any answer but a number or a listed choice could identify someone."""
        return not (self.is_numeric or self.has_choices)

    @property
    def heading(self) -> str:
        return f"{heading(self.name)}, reversed" if self.reversed else heading(self.name)

    @property
    def reversed_from(self) -> float:
        """A reversed item scores this minus its answer."""
        return sum(self.bounds)

    def read(self, typed: str) -> Answer:
        """Return the answer in a form's field, or raise ValueError as `parse` does."""
        typed = clean_text(typed)
        if not typed and not self.required:
            return None
        if self.has_choices and typed not in self.choices:
            raise ValueError("Select an answer")
        if self.is_free_text and not typed:
            raise ValueError("Enter an answer")
        return self.parse(typed)

    def rewritten(self, answer: Answer, rewrite: Callable[[str], str]) -> Answer:
        """Mask or erase an answer if it is free text."""
        return rewrite(str(answer)) if self.is_free_text and answer is not None else answer

    def is_failed_by(self, answer: Answer) -> bool:
        return self.answer is not None and str(answer) != str(self.answer)

    def score(self, answer: Answer) -> float | None:
        if answer is None:
            return None
        return self.reversed_from - float(answer) if self.reversed else float(answer)

    @model_validator(mode="after")
    def _answer_is_a_choice(self) -> Self:
        if self.has_choices and self.answer is not None and str(self.answer) not in self.choices:
            raise ValueError(
                f"`answer` must be one of this question's choices: {', '.join(self.choices)}."
            )
        return self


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

"""A protocol: the plan of a study, as a researcher writes it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from study.dialogue.endpoint import Endpoint
from study.dialogue.model import Decoding
from study.dialogue.task import Measure
from study.documents import Document, Name, Text, repeated
from study.errors import suggest
from study.protocol.questions import ColumnName, Question
from study.tasks import TASKS, TaskName

# A protocol that was accepted once must open for ever, whatever rules are added for new ones.
STORED = "stored"

MAX_TARGET = 100_000
STUDY_NAME = r"[a-z0-9][a-z0-9-]{0,39}"
STUDY_NAME_RULE = "Use up to 40 lower-case letters, digits and hyphens; it goes in the link."

# An outcome can't take the name of another column of participants.csv.
RECORD_COLUMNS = (
    "participant",
    "arm",
    "scenario",
    "status",
    "simulated",
    "included",
    "exclusion_reason",
    "paid",
    "fills_place",
    "protocol_version",
    "stratum",
    "stop_reason",
    "user_messages",
    "attention_failures",
    "minutes",
    "pasted_characters",
    "away_seconds",
)


class Arm(Document):
    name: Name
    run: Text | None = None
    step: int | None = Field(None, ge=0)
    endpoint: Endpoint | None = None
    decoding: Decoding | None = None

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if self.run is None and self.endpoint is None:
            raise ValueError("give `run` (a trained policy), `endpoint` (a served one), or both.")
        if self.run is None and self.step is not None:
            raise ValueError("`step` picks a checkpoint of a run. Add `run`, or remove `step`.")
        return self


class Sample(Document):
    target: int = Field(ge=2, le=MAX_TARGET)
    idle_minutes: float = Field(20, gt=0)


class Randomisation(Document):
    # How often each arm appears in a block.
    block_repeats: int = Field(1, ge=1, le=10)
    strata: tuple[ColumnName, ...] = ()


class Pages(Document):
    """Markdown that participants read."""

    title: Name
    consent: Text
    instructions: Text
    debrief: Text


class Payment(Document):
    reward: float = Field(ge=0)
    currency: Literal["USD", "GBP"] = "USD"
    minutes: int = Field(ge=1)
    decision: Literal["hypothetical", "bonus"]


class Outcome(Document):
    name: ColumnName
    label: Name | None = None
    primary: bool = False
    smallest_effect: float | None = Field(None, gt=0)
    # The task's measure or the survey's question that it comes from, if not `name`.
    source: ColumnName | None = None
    # Makes the outcome 1 at or above this value, and 0 below it.
    at_least: float | None = None

    @property
    def source_name(self) -> str:
        return self.source or self.name

    def value(self, sources: Mapping[str, float | None]) -> float | None:
        value = sources.get(self.source_name)
        return value if value is None or self.at_least is None else float(value >= self.at_least)


class ContrastPlan(Document):
    outcome: ColumnName
    control: Name
    arms: tuple[Name, ...] | None = Field(None, min_length=1)
    test: Literal["welch", "fisher", "mann-whitney"] = "welch"
    family: Name | None = None


class AnalysisPlan(Document):
    alpha: float = Field(0.05, gt=0, lt=1)
    missing: Literal["complete-cases"] = "complete-cases"


class Protocol(Document):
    format: Literal[1] = 1
    name: str
    title: Text
    hypotheses: tuple[Text, ...] = Field(min_length=1)
    task: TaskName
    # A folder that `sim2human panel` wrote. Without one, each arm's run supplies its own scores.
    panel: Text | None = None
    comprehension_tries: int = Field(2, ge=2, le=10)
    sample: Sample
    randomisation: Randomisation = Randomisation()
    payment: Payment
    pages: Pages
    arms: tuple[Arm, ...] = Field(min_length=2, max_length=26)
    comprehension: tuple[Question, ...] = ()
    questionnaire: tuple[Question, ...] = ()
    survey: tuple[Question, ...] = Field(min_length=1)
    outcomes: tuple[Outcome, ...] = Field(min_length=1)
    contrasts: tuple[ContrastPlan, ...] = Field(min_length=1)
    analysis: AnalysisPlan = AnalysisPlan()

    @property
    def arm_names(self) -> list[str]:
        return [arm.name for arm in self.arms]

    @property
    def block_size(self) -> int:
        return len(self.arms) * self.randomisation.block_repeats

    def compared_arms(self, contrast: ContrastPlan) -> Sequence[str]:
        return contrast.arms or [name for name in self.arm_names if name != contrast.control]

    def measure(self, outcome: Outcome) -> Measure:
        source = self._sources()[outcome.source_name]
        if outcome.at_least is not None:
            label = outcome.label or f"{source.label} at least {outcome.at_least:g}"
            return Measure(label, 0, 1, binary=True)
        return Measure(outcome.label or source.label, source.minimum, source.maximum, source.binary)

    def _sources(self) -> dict[str, Measure]:
        rated = {
            question.name: Measure(
                question.name.replace("_", " ").capitalize() + (", reversed" * question.reversed),
                *question.bounds,
            )
            for question in self.survey
            if question.kind in ("likert", "number")
        }
        return rated | dict(TASKS[self.task].measures)

    @field_validator("name")
    @classmethod
    def _fits_in_a_link(cls, name: str) -> str:
        if not re.fullmatch(STUDY_NAME, name):
            raise ValueError(f"{name!r} can't name a study. {STUDY_NAME_RULE}")
        return name

    @model_validator(mode="after")
    def _is_coherent(self, info: ValidationInfo) -> Self:
        if info.context != STORED:
            self._check_names()
            self._check_questions()
            self._check_contrasts()
        return self

    def _check_names(self) -> None:
        for field in ("arms", "comprehension", "questionnaire", "survey", "outcomes"):
            if name := repeated([item.name.casefold() for item in getattr(self, field)]):
                raise ValueError(f"{field}: the name {name!r} is used twice. Rename one.")
        for number, question in enumerate(self.survey, 1):
            if question.name in TASKS[self.task].measures:
                raise ValueError(
                    f"survey[{number}].name: the task measures {question.name!r}. Rename it."
                )
        for number, outcome in enumerate(self.outcomes, 1):
            name = outcome.name
            if name in RECORD_COLUMNS or name.startswith(("survey_", "questionnaire_")):
                raise ValueError(f"outcomes[{number}].name: the export uses {name!r}. Rename it.")

    def _check_questions(self) -> None:
        for number, question in enumerate(self.comprehension, 1):
            if question.answer is None or not question.required:
                raise ValueError(
                    f"comprehension[{number}]: give the right `answer`, and leave it required."
                )
        usable = [one.name for one in self.questionnaire if one.choices and one.required]
        for name in self.randomisation.strata:
            _require(name, usable, "randomisation.strata", "a required choice in the questionnaire")
        for number, outcome in enumerate(self.outcomes, 1):
            kind = "a measure of the task, or a likert or number question of the survey"
            _require(outcome.source_name, self._sources(), f"outcomes[{number}]", kind)
        if not any(outcome.primary for outcome in self.outcomes):
            raise ValueError("outcomes: mark at least one with `primary = true`.")

    def _check_contrasts(self) -> None:
        outcomes = {outcome.name: outcome for outcome in self.outcomes}
        planned = []
        for number, contrast in enumerate(self.contrasts, 1):
            field = f"contrasts[{number}]"
            _require(contrast.outcome, outcomes, f"{field}.outcome", "an outcome")
            _require(contrast.control, self.arm_names, f"{field}.control", "an arm")
            for arm in self.compared_arms(contrast):
                _require(arm, self.arm_names, f"{field}.arms", "an arm")
                if arm == contrast.control:
                    raise ValueError(f"{field}.arms: {arm!r} is the control. Remove it.")
                pair = " and ".join(map(repr, sorted([arm, contrast.control])))
                planned.append(f"{pair} on {contrast.outcome} by {contrast.test}")
            if contrast.test == "fisher" and not self.measure(outcomes[contrast.outcome]).binary:
                raise ValueError(
                    f"{field}.test: Fisher's test needs an outcome of 0 or 1. Use another test, "
                    "or give the outcome `at_least`."
                )
        if twice := repeated(planned):
            raise ValueError(f"contrasts: {twice} are compared twice. Remove one.")


def _require(name: str, known: Iterable[str], field: str, kind: str) -> None:
    if name not in known:
        raise ValueError(f"{field}: {name!r} is not {kind}. {suggest(name, known)}")

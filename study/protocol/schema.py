"""A protocol: the plan of a study, as a researcher writes it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from study.common.documents import Document, Name, Text
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import Decoding
from study.dialogue.task import Decision, Measure, Scenario, Task
from study.protocol.panel_plan import PanelPlan
from study.protocol.question_kinds import AnyQuestion
from study.protocol.question_kinds.number import NumberQuestion
from study.protocol.question_kinds.text import TextQuestion
from study.protocol.questions import ColumnName, Question, heading
from study.tasks import TASKS, TaskName
from study.tasks.chat import Chat, ChatSettings

# A protocol that was accepted once must open for ever, whatever rules are added for new ones.
STORED = "stored"

MAX_TARGET = 100_000
MAX_REWARD = 1000
STUDY_NAME = r"[a-z0-9][a-z0-9-]{0,39}"
STUDY_NAME_RULE = "Use up to 40 lower-case letters, digits and hyphens; it goes in the link."

TEST_NAMES = {
    "welch": "Welch's t test",
    "fisher": "Fisher's exact test",
    "mann-whitney": "Mann–Whitney test",
    "ols": "Adjusted regression",
}


class Arm(Document):
    name: Name
    run: Text | None = None
    # The same condition with other seeds. Each participant meets one of the arm's runs.
    other_runs: tuple[Text, ...] = Field((), max_length=25)
    step: int | None = Field(None, ge=0)
    endpoint: Endpoint | None = None
    decoding: Decoding | None = None
    # In place of the task's own system prompt.
    prompt: Text | None = None

    @property
    def runs(self) -> tuple[str, ...]:
        return (self.run, *self.other_runs) if self.run else ()

    @model_validator(mode="after")
    def _has_a_model(self) -> Self:
        if self.run is None and self.endpoint is None:
            raise ValueError("give `run` (a trained policy), `endpoint` (a served one), or both.")
        if self.run is None and self.step is not None:
            raise ValueError("`step` picks a checkpoint of a run. Add `run`, or remove `step`.")
        if self.other_runs and self.run is None:
            raise ValueError("`other_runs` go with a `run`. Add that, or remove them.")
        if self.other_runs and self.step is not None:
            raise ValueError("with `other_runs`, each run is at its selected step. Remove `step`.")
        if self.run and self.prompt:
            raise ValueError("a trained policy keeps the prompt of its training. Remove `prompt`.")
        return self


class ScenarioPlan(Document):
    name: Name
    # What the participant reads beside the chat. Without it, `name` is one of the task's own.
    brief: Text | None = None


class Sample(Document):
    target: int = Field(ge=2, le=MAX_TARGET)
    idle_minutes: float = Field(20, gt=0)
    recruitment: Literal["prolific", "links"] = "prolific"
    # For planning: the share of filled places that is expected to give no usable outcome.
    attrition: float = Field(0, ge=0, le=0.9)


class Randomisation(Document):
    # How often each arm appears in a block.
    block_repeats: int = Field(1, ge=1, le=10)
    strata: tuple[ColumnName, ...] = ()


class Pace(Document):
    """The soonest and the fastest that a reply is shown, in every arm."""

    first_words_seconds: float | None = Field(None, gt=0, le=30)
    characters_per_second: int | None = Field(None, ge=5, le=1000)

    @property
    def is_set(self) -> bool:
        return bool(self.first_words_seconds or self.characters_per_second)

    def __str__(self) -> str:
        first, rate = self.first_words_seconds, self.characters_per_second
        rules = (
            f"no sooner than {first:g} s after the participant's message" if first else "",
            f"at no more than {rate} characters a second" if rate else "",
        )
        return ", and ".join(filter(None, rules)) or "as the model writes them"


class Pages(Document):
    """Markdown that participants read."""

    title: Name
    consent: Text
    # Whether chats may be used to fit simulators. The consent page then says so, or asks.
    fitting: Literal["no", "stated", "asked"] = "no"
    instructions: Text
    debrief: Text


class Payment(Document):
    reward: float = Field(ge=0, le=MAX_REWARD)
    currency: Literal["USD", "GBP"] = "USD"
    minutes: int = Field(ge=1, le=24 * 60)
    decision: Literal["hypothetical", "bonus"] = "hypothetical"

    @property
    def reward_cents(self) -> int:
        return round(100 * self.reward)

    @field_validator("reward")
    @classmethod
    def _is_payable(cls, reward: float, info: ValidationInfo) -> float:
        if info.context != STORED and round(reward, 2) != reward:
            raise ValueError("use no more than two decimal places.")
        return reward


class Scale(Document):
    """The mean of several Likert questions, each recoded first if it is reversed."""

    name: ColumnName
    items: tuple[ColumnName, ...] = Field(min_length=2)


class Outcome(Document):
    name: ColumnName
    label: Name | None = None
    primary: bool = False
    smallest_effect: float | None = Field(None, gt=0)
    # The task's measure, the question or the scale that it comes from, if not `name`.
    source: ColumnName | None = None
    # Makes the outcome 1 at or above this value, and 0 below it.
    at_least: float | None = None
    # For planning: its SD within an arm or, for an outcome of 0 or 1, the control's rate.
    expected_sd: float | None = Field(None, gt=0)
    control_rate: float | None = Field(None, gt=0, lt=1)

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
    test: Literal["welch", "fisher", "mann-whitney", "ols"] = "welch"
    family: Name | None = None

    def compared(self, arms: Sequence[str]) -> Sequence[str]:
        return self.arms or [name for name in arms if name != self.control]


class Exclusion(Document):
    """Leaves people out of the per-protocol analysis. The primary analysis keeps them."""

    signal: Literal[
        "attention_failures", "user_messages", "minutes", "pasted_characters", "away_seconds"
    ]
    below: float | None = Field(None, gt=0)
    above: float | None = Field(None, ge=0)

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.below is None and self.above is None:
            raise ValueError("give `below`, `above`, or both.")
        if self.below is not None and self.above is not None and self.below > self.above:
            raise ValueError("`below` is more than `above`, which would exclude everyone.")
        return self

    def __str__(self) -> str:
        bounds = {"below": self.below, "above": self.above}.items()
        limits = " or ".join(f"{side} {bound:g}" for side, bound in bounds if bound is not None)
        return f"{self.signal.replace('_', ' ')} {limits}"

    def is_broken_by(self, value: float | None) -> bool:
        return value is not None and (
            (self.below is not None and value < self.below)
            or (self.above is not None and value > self.above)
        )


class AnalysisPlan(Document):
    alpha: float = Field(0.05, gt=0, lt=1)
    missing: Literal["complete-cases", "multiple-imputation"] = "complete-cases"
    # What the regression and the imputation adjust for, besides the scenario.
    covariates: tuple[Name, ...] = ()

    def imputes(self, test: str) -> bool:
        """Fisher's and Mann–Whitney's tests have no form that pools over imputations."""
        return self.missing == "multiple-imputation" and test in ("welch", "ols")


class Protocol(Document):
    """Each part is valid by itself. `coherence.py` checks that the parts fit together."""

    format: Literal[1] = 1
    name: str
    title: Text
    hypotheses: tuple[Text, ...] = Field(min_length=1)
    task: TaskName
    comprehension_tries: int = Field(2, ge=2, le=10)
    raters_per_transcript: int = Field(3, ge=1, le=20)
    rating_instructions: Text | None = None
    # Texts such as "{answer}" that look like placeholders, and are meant as they stand.
    literal_braces: tuple[Text, ...] = Field((), exclude_if=lambda listed: not listed)
    chat: ChatSettings | None = None
    sample: Sample
    randomisation: Randomisation = Randomisation()
    pace: Pace = Pace()
    payment: Payment
    pages: Pages
    arms: tuple[Arm, ...] = Field(min_length=2, max_length=26)
    scenarios: tuple[ScenarioPlan, ...] = ()
    comprehension: tuple[AnyQuestion, ...] = ()
    questionnaire: tuple[AnyQuestion, ...] = ()
    survey: tuple[AnyQuestion, ...] = Field(min_length=1)
    # Put to third-party raters about each transcript.
    ratings: tuple[AnyQuestion, ...] = ()
    scales: tuple[Scale, ...] = ()
    outcomes: tuple[Outcome, ...] = Field(min_length=1)
    contrasts: tuple[ContrastPlan, ...] = Field(min_length=1)
    exclusions: tuple[Exclusion, ...] = ()
    analysis: AnalysisPlan = AnalysisPlan()
    panel: PanelPlan = PanelPlan()

    @property
    def arm_names(self) -> list[str]:
        return [arm.name for arm in self.arms]

    @property
    def block_size(self) -> int:
        return len(self.arms) * self.randomisation.block_repeats

    @property
    def loaded_task(self) -> Task:
        return Chat(self.chat) if self.task == Chat.name else TASKS[self.task]

    @property
    def possible_strata(self) -> dict[str, Question]:
        return {one.name: one for one in self.questionnaire if one.has_choices and one.required}

    @property
    def possible_covariates(self) -> dict[str, Question]:
        return {one.name: one for one in self.questionnaire if not one.is_free_text}

    @property
    def possible_scale_items(self) -> dict[str, Question]:
        asked = (*self.survey, *self.ratings)
        return {one.name: one for one in asked if one.is_numeric and one.has_choices}

    def draw_pool(self) -> list[Scenario]:
        """It can depend on what is downloaded here, so a study keeps the pool that it drew."""
        if not self.scenarios:
            return list(self.loaded_task.scenarios_for_people())
        own = self.loaded_task.known_scenarios()
        return [
            Scenario(one.name, one.brief) if one.brief else own[one.name] for one in self.scenarios
        ]

    def compared_arms(self, contrast: ContrastPlan) -> Sequence[str]:
        return contrast.compared(self.arm_names)

    def measure(self, outcome: Outcome) -> Measure:
        source = self.sources()[outcome.source_name]
        if outcome.at_least is not None:
            label = outcome.label or f"{source.label} at least {outcome.at_least:g}"
            return replace(source, label=label, minimum=0, maximum=1, binary=True)
        return replace(source, label=outcome.label or source.label)

    def sources(self) -> dict[str, Measure]:
        """Return all that an outcome can come from."""
        rated = {
            question.name: Measure(
                heading(question.name) + (", reversed" * question.reversed), *question.bounds
            )
            for question in (*self.survey, *self.ratings)
            if question.is_numeric
        }
        scales = {
            scale.name: replace(rated[scale.items[0]], label=heading(scale.name))
            for scale in self.scales
            if scale.items[0] in rated
        }
        return rated | scales | dict(self.loaded_task.measures)

    @field_validator("name")
    @classmethod
    def _fits_in_a_link(cls, name: str) -> str:
        if not re.fullmatch(STUDY_NAME, name):
            raise ValueError(f"{name!r} can't name a study. {STUDY_NAME_RULE}")
        return name


def decision_question(decision: Decision) -> Question:
    """The form in which a participant makes the task's decision, after the chat."""
    if not decision.is_amount:
        return TextQuestion(name="answer", prompt=decision.question)
    return NumberQuestion(
        name="amount",
        prompt=decision.question,
        minimum=decision.minimum,
        maximum=decision.maximum,
        unit=decision.unit,
    )

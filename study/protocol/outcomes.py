"""Outcomes and how they are analysed. A protocol and an imported table share these rules."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from study.common.documents import Document, Label, Name
from study.protocol.questions import COLUMN_LABEL, ColumnName
from study.stats.hypothesis_tests import DEFAULT_TEST, TESTS, TestName, unpooled_tests

_SIGNALS = {
    "attention_failures": "Attention checks failed",
    "user_messages": "Messages sent",
    "minutes": "Minutes taken",
    "pasted_characters": "Characters pasted",
    "away_seconds": "Seconds away from the tab",
}


class Scale(Document):
    """The mean of several Likert questions, each recoded first if it is reversed."""

    name: Annotated[ColumnName, Label("Name", "Lower-case letters, digits and underscores.")]
    items: Annotated[
        tuple[ColumnName, ...],
        Label(
            "Questions to average",
            "Two or more Likert questions with the same number of points.",
            lambda p: p.possible_scale_items,
        ),
    ] = Field(min_length=2)


class BaseOutcome(Document):
    name: Annotated[ColumnName, COLUMN_LABEL]
    label: Annotated[Name | None, Label("Heading in reports")] = None
    primary: Annotated[bool, Label("This is a primary outcome")] = False
    smallest_effect: Annotated[
        float | None, Label("Smallest effect of interest", "In the outcome's units.")
    ] = Field(None, gt=0)
    source: Annotated[
        ColumnName | None,
        Label(
            "Comes from",
            "The task, the survey, the raters or a scale.",
            lambda p: list(p.sources()),
            required=True,
        ),
    ] = None
    at_least: Annotated[
        float | None, Label("Count as 1 from", "Makes it an outcome of 0 or 1.")
    ] = None

    @property
    def source_name(self) -> str:
        return self.source or self.name

    def heading(self, source_label: str) -> str:
        if self.at_least is None:
            return self.label or source_label
        return self.label or f"{source_label} at least {self.at_least:g}"

    def value(self, sources: Mapping[str, float | None]) -> float | None:
        return thresholded(sources.get(self.source_name), self.at_least)


class Outcome(BaseOutcome):
    expected_sd: Annotated[float | None, Label("Expected SD", "For the power of a mean.")] = Field(
        None, gt=0
    )
    control_rate: Annotated[
        float | None,
        Label("Expected rate in the control", "For an outcome of 0 or 1, such as 0.4."),
    ] = Field(None, gt=0, lt=1)


class ContrastPlan(Document):
    outcome: Annotated[
        ColumnName, Label("Outcome", options=lambda p: [one.name for one in p.outcomes])
    ]
    control: Annotated[Name, Label("Control", options=lambda p: p.arm_names)]
    arms: Annotated[
        tuple[Name, ...] | None,
        Label(
            "Arms to compare with it",
            "With none ticked, every other arm is compared.",
            lambda p: p.arm_names,
        ),
    ] = Field(None, min_length=1)
    test: Annotated[
        TestName, Label("Test", options={name: one.label for name, one in TESTS.items()})
    ] = DEFAULT_TEST
    family: Annotated[
        Name | None, Label("Correction family", "Empty for one family for each outcome.")
    ] = None

    def compared(self, arms: Sequence[str]) -> Sequence[str]:
        return self.arms or [name for name in arms if name != self.control]


class Exclusion(Document):
    """Leaves people out of the per-protocol analysis. The primary analysis keeps them."""

    signal: Annotated[
        Literal[
            "attention_failures", "user_messages", "minutes", "pasted_characters", "away_seconds"
        ],
        Label("Exclude by", options=_SIGNALS),
    ]
    below: Annotated[float | None, Label("When below")] = Field(None, gt=0)
    above: Annotated[float | None, Label("When above")] = Field(None, ge=0)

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
    alpha: Annotated[float, Label("Alpha for each family")] = Field(0.05, gt=0, lt=1)
    missing: Annotated[
        Literal["complete-cases", "multiple-imputation"],
        Label(
            "Missing outcomes",
            f"{unpooled_tests()} always use complete cases.",
            {"complete-cases": "Drop them", "multiple-imputation": "Impute them"},
        ),
    ] = "complete-cases"
    covariates: Annotated[
        tuple[Name, ...],
        Label(
            "Covariates",
            "Questions of the questionnaire. The regression and the imputation adjust for these "
            "and for the scenario.",
            lambda p: p.possible_covariates,
        ),
    ] = ()

    def imputes(self, test: str) -> bool:
        return self.missing == "multiple-imputation" and TESTS[test].pools


def scale_score(items: Sequence[float | None]) -> float | None:
    """A scale is the mean of its items, and is missing if any of them is."""
    given = [score for score in items if score is not None]
    return fmean(given) if len(given) == len(items) else None


def thresholded(value: float | None, at_least: float | None) -> float | None:
    return value if value is None or at_least is None else float(value >= at_least)

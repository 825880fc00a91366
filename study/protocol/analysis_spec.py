"""All that the analysis needs to know of a study, whether it ran here or elsewhere."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal, Self

from study.common.documents import Document
from study.protocol.outcomes import AnalysisPlan, ContrastPlan
from study.protocol.questions import heading
from study.protocol.schema import Protocol
from study.simulators.members import Panel, Use
from study.stats.hypothesis_tests import TestName


class Variable(Document):
    """An outcome's column."""

    name: str
    label: str
    primary: bool = False
    # What the scale allows. Without both ends there are no best- and worst-case bounds.
    minimum: float | None = None
    maximum: float | None = None
    binary: bool = False
    smallest_effect: float | None = None
    # Whether the task computes it, so that the panel can score it too.
    objective: bool = False
    # If given, it applies only to scenarios whose ids start so, and is not missing elsewhere.
    scenario_prefixes: tuple[str, ...] = ()


class Trait(Document):
    """A column that was recorded before assignment."""

    name: str
    label: str
    numeric: bool


class ScaleItems(Document):
    label: str
    # Columns of raw answers.
    items: tuple[str, ...]
    reversed: tuple[str, ...] = ()


class Simulator(Document):
    name: str
    family: str
    use: Use


class Comparison(Document):
    outcome: str
    arm: str
    control: str
    test: TestName
    family: str


class AnalysisSpec(Document):
    format: Literal[1] = 1
    # 1 is how sim2human 0.1.0 analysed, which `verify` repeats for that release's exports.
    analysis_version: Literal[1, 2] = 2
    title: str
    hypotheses: tuple[str, ...] = ()
    arms: tuple[str, ...]
    outcomes: tuple[Variable, ...]
    comparisons: tuple[Comparison, ...]
    # Its covariates are names of `traits`.
    analysis: AnalysisPlan = AnalysisPlan()
    traits: tuple[Trait, ...] = ()
    scales: tuple[ScaleItems, ...] = ()
    # In words. The `per_protocol` column has them applied.
    exclusions: tuple[str, ...] = ()
    simulators: tuple[Simulator, ...] = ()

    @classmethod
    def of(cls, protocol: Protocol, panel: Panel | None = None) -> Self:
        covariates = tuple(f"questionnaire_{name}" for name in protocol.analysis.covariates)
        return cls(
            title=protocol.title,
            hypotheses=protocol.hypotheses,
            arms=tuple(protocol.arm_names),
            outcomes=tuple(_variables(protocol)),
            comparisons=comparisons(protocol.contrasts, protocol.arm_names),
            analysis=protocol.analysis.model_copy(update={"covariates": covariates}),
            traits=tuple(
                Trait(
                    name=f"questionnaire_{one.name}",
                    label=heading(one.name),
                    numeric=one.is_numeric,
                )
                for one in protocol.questionnaire
                if not one.is_free_text
                and (one.answer is None or one.name in protocol.analysis.covariates)
            ),
            scales=tuple(_scales(protocol)),
            exclusions=tuple(map(str, protocol.exclusions)),
            simulators=tuple(
                Simulator(name=one.name, family=one.family, use=one.use)
                for one in (panel.simulators if panel else ())
            ),
        )

    @property
    def guards_small_samples(self) -> bool:
        return self.analysis_version > 1

    @property
    def covariates(self) -> list[Trait]:
        return [trait for trait in self.traits if trait.name in self.analysis.covariates]

    @property
    def family_sizes(self) -> Counter[str]:
        return Counter(comparison.family for comparison in self.comparisons)

    def outcome(self, name: str) -> Variable:
        return next(outcome for outcome in self.outcomes if outcome.name == name)


def comparisons(plans: Sequence[ContrastPlan], arms: Sequence[str]) -> tuple[Comparison, ...]:
    return tuple(
        Comparison(
            outcome=plan.outcome,
            arm=arm,
            control=plan.control,
            test=plan.test,
            family=plan.family or plan.outcome,
        )
        for plan in plans
        for arm in plan.compared(arms)
    )


def _variables(protocol: Protocol) -> list[Variable]:
    return [
        Variable(
            name=outcome.name,
            primary=outcome.primary,
            smallest_effect=outcome.smallest_effect,
            objective=outcome.source_name in protocol.loaded_task.measures,
            **{
                key: one
                for key, one in asdict(protocol.measure(outcome)).items()
                if key != "definition"
            },
        )
        for outcome in protocol.outcomes
    ]


def _scales(protocol: Protocol) -> list[ScaleItems]:
    columns = {
        question.name: (f"{form}_{question.name}", question.reversed)
        for form in ("survey", "ratings")
        for question in getattr(protocol, form)
    }
    return [
        ScaleItems(
            label=heading(scale.name),
            items=tuple(columns[name][0] for name in scale.items),
            reversed=tuple(columns[name][0] for name in scale.items if columns[name][1]),
        )
        for scale in protocol.scales
    ]

"""The registered analysis: a pure function of a protocol and a table of participants."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from study.analysis.contrasts import Contrast, holm
from study.analysis.planned import PER_PROTOCOL, Models
from study.analysis.sample import checked_table, measure
from study.analysis.summaries import Summary, summarise
from study.protocol.design import Comparison, Design
from study.protocol.schema import Protocol


@dataclass(frozen=True)
class Analysis:
    # A row for each outcome and arm, of the values that were observed.
    arms: pd.DataFrame
    # A row for each planned contrast, in the protocol's order.
    contrasts: pd.DataFrame


@dataclass(frozen=True)
class Tested:
    comparison: Comparison
    contrast: Contrast
    # Who is in it, such as "complete cases".
    sample: str

    @property
    def row(self) -> dict[str, Any]:
        labels = self.comparison.model_dump(include={"outcome", "test", "family"})
        return labels | asdict(self.contrast) | {"sample": self.sample}


class Results:
    """Each part is worked out when it is first asked for."""

    def __init__(self, design: Design, participants: pd.DataFrame) -> None:
        self.design, self.table = design, checked_table(design, participants)
        self.models = {name: Models(one) for name, one in measure(design, self.table).items()}

    @cached_property
    def arms(self) -> dict[str, dict[str, Summary]]:
        """By outcome, and then by arm."""
        return {
            name: {
                arm: summarise(models.measured.cell(arm), binary=models.measured.outcome.binary)
                for arm in self.design.arms
            }
            for name, models in self.models.items()
        }

    @cached_property
    def primary(self) -> list[Tested]:
        return self.corrected(lambda one: self.models[one.outcome].registered(one))

    @cached_property
    def per_protocol(self) -> list[Tested]:
        """The same tests, of those who have the outcome and broke no exclusion rule."""
        kept = measure(self.design, self.table.assign(included=self.table["per_protocol"]))
        models = {name: Models(one) for name, one in kept.items()}
        return self.corrected(lambda one: (models[one.outcome].complete_cases(one), PER_PROTOCOL))

    @property
    def arm_rows(self) -> list[dict[str, Any]]:
        return [
            {"outcome": outcome, "arm": arm} | asdict(summary)
            for outcome, by_arm in self.arms.items()
            for arm, summary in by_arm.items()
        ]

    def corrected(self, run: Callable[[Comparison], tuple[Contrast, str]]) -> list[Tested]:
        """Run every planned comparison, and apply Holm's correction within each family."""
        tested = [Tested(one, *run(one)) for one in self.design.comparisons]
        families = defaultdict(list)
        for one in tested:
            families[one.comparison.family].append(one.contrast)
        adjusted = {family: iter(holm(members)) for family, members in families.items()}
        return [
            Tested(one.comparison, next(adjusted[one.comparison.family]), one.sample)
            for one in tested
        ]


def results_of(
    design: Design, columns: Sequence[str], rows: Sequence[Mapping[str, Any]]
) -> Results:
    return Results(design, pd.DataFrame(list(rows), columns=list(columns)))


def analyse(protocol: Protocol, participants: pd.DataFrame) -> Analysis:
    """Run the protocol's primary analysis on a table laid out like `participants.csv`."""
    results = Results(Design.of(protocol), participants)
    return Analysis(
        pd.DataFrame(results.arm_rows), pd.DataFrame([one.row for one in results.primary])
    )

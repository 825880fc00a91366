"""The registered analysis: a pure function of a protocol and a table of participants."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from study.analysis.missing import Sensitivity, sensitivity
from study.analysis.planned import PER_PROTOCOL, ContrastResult, registered
from study.analysis.sample import OutcomeData, by_outcome, checked_table
from study.analysis.secondary import Anova, Reliability, reliability, welch_anova
from study.analysis.transfer import Transfer, transfer
from study.protocol.analysis_spec import AnalysisSpec, Comparison
from study.protocol.schema import Protocol
from study.stats.contrasts import Contrast, holm
from study.stats.hypothesis_tests import TESTS
from study.stats.hypothesis_tests.ols import LeastSquares
from study.stats.summaries import Summary

Row = Mapping[str, Any]


@dataclass(frozen=True)
class Analysis:
    # A row for each outcome and arm, of the values that were observed.
    arms: pd.DataFrame
    # A row for each planned contrast, in the protocol's order.
    contrasts: pd.DataFrame


class Results:
    """Each part is worked out when it is first asked for."""

    def __init__(
        self, design: AnalysisSpec, participants: pd.DataFrame, panel: Sequence[Row] = ()
    ) -> None:
        self._panel = panel
        self.design, self.table = design, checked_table(design, participants)
        self.data = by_outcome(design, self.table)

    @cached_property
    def arms(self) -> dict[str, dict[str, Summary]]:
        """By outcome, and then by arm."""
        return {name: data.summaries for name, data in self.data.items()}

    @cached_property
    def primary(self) -> list[ContrastResult]:
        return self._corrected(map(self._registered, self.design.comparisons))

    @cached_property
    def per_protocol(self) -> list[ContrastResult]:
        """The same tests, of those who have the outcome and broke no exclusion rule."""
        if not self.design.exclusions:
            return []
        kept = by_outcome(self.design, self.table.assign(included=self.table["per_protocol"]))
        tested = []
        for one in self.design.comparisons:
            contrast = TESTS[one.test].run(kept[one.outcome].pair(one))
            tested.append(_result(kept[one.outcome], one, contrast, PER_PROTOCOL))
        return self._corrected(tested)

    @cached_property
    def adjusted(self) -> list[ContrastResult]:
        """The same pairs by regression, if there is anything to adjust for."""
        if not self.design.covariates and self.table["scenario"].nunique() < 2:
            return []
        pairs = {(one.outcome, one.arm, one.control): one for one in self.design.comparisons}
        adjusted = (one.model_copy(update={"test": LeastSquares.name}) for one in pairs.values())
        return self._corrected(map(self._registered, adjusted))

    @cached_property
    def anovas(self) -> dict[str, Anova]:
        """For each outcome that has a planned contrast."""
        names = dict.fromkeys(one.outcome for one in self.design.comparisons)
        return {name: welch_anova(self.data[name]) for name in names}

    @cached_property
    def sensitivities(self) -> dict[Comparison, Sensitivity]:
        """For each planned contrast whose arms lack a value."""
        found = {}
        for one in self.primary:
            family = [own for own in self.primary if own.comparison.family == one.comparison.family]
            if checked := sensitivity(self.data[one.comparison.outcome], one, family):
                found[one.comparison] = checked
        return found

    @cached_property
    def reliabilities(self) -> list[tuple[str, Reliability]]:
        return [(scale.label, reliability(scale, self.table)) for scale in self.design.scales]

    @cached_property
    def transfers(self) -> dict[str, Transfer]:
        """For each outcome that the panel scores."""
        panel = pd.DataFrame(list(self._panel))
        found = {name: transfer(one, self.tests_of(name), panel) for name, one in self.data.items()}
        return {name: one for name, one in found.items() if one}

    def tests_of(self, outcome: str) -> list[ContrastResult]:
        return [one for one in self.primary if one.comparison.outcome == outcome]

    @property
    def arm_rows(self) -> list[dict[str, Any]]:
        return [
            {"outcome": outcome, "arm": arm} | asdict(summary)
            for outcome, by_arm in self.arms.items()
            for arm, summary in by_arm.items()
        ]

    def _registered(self, comparison: Comparison) -> ContrastResult:
        data = self.data[comparison.outcome]
        return _result(data, comparison, *registered(data, comparison))

    def _corrected(self, uncorrected: Iterable[ContrastResult]) -> list[ContrastResult]:
        """Apply Holm's correction within each family."""
        tested, families = list(uncorrected), defaultdict(list)
        for one in tested:
            families[one.comparison.family].append(one.contrast)
        alpha = self.design.analysis.alpha
        adjusted = {family: iter(holm(members, alpha)) for family, members in families.items()}
        return [replace(one, contrast=next(adjusted[one.comparison.family])) for one in tested]


def _result(
    data: OutcomeData, comparison: Comparison, contrast: Contrast, sample: str
) -> ContrastResult:
    """Add the randomisation test where it is needed. It always uses the observed values."""
    if data.design.guards_small_samples:
        contrast = TESTS[comparison.test].randomised(data.pair(comparison), contrast)
    return ContrastResult(comparison, contrast, sample)


def results_of(
    design: AnalysisSpec, columns: Sequence[str], rows: Sequence[Row], panel: Sequence[Row] = ()
) -> Results:
    """`panel` has a row for each episode, as in `panel.csv`."""
    return Results(design, pd.DataFrame(list(rows), columns=list(columns)), panel)


def analyse(protocol: Protocol, participants: pd.DataFrame) -> Analysis:
    """Run the protocol's primary analysis on a table laid out like `participants.csv`."""
    results = Results(AnalysisSpec.of(protocol), participants)
    return Analysis(
        pd.DataFrame(results.arm_rows), pd.DataFrame([one.row for one in results.primary])
    )

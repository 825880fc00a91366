"""A study with its results, as the report's templates and figures see it."""

import math
from dataclasses import dataclass
from operator import attrgetter

from study.analysis.bootstrap import Interval
from study.analysis.planned import COMPLETE_CASES, INTENTION_TO_TREAT, ContrastResult
from study.analysis.results import Results
from study.analysis.sample import OutcomeData
from study.common.formatting import MISSING, counted, number, p_against
from study.protocol.analysis_spec import Comparison, Variable
from study.reports.snapshot import Snapshot
from study.stats.contrasts import Contrast
from study.stats.hypothesis_tests import TESTS
from study.stats.hypothesis_tests.base import HypothesisTest
from study.stats.summaries import Summary

# More columns than this would not fit a printed page.
_ARMS_A_TABLE = 6

Estimate = Interval | Contrast | Summary


def centre(found: Estimate) -> float | None:
    return found.mean if isinstance(found, Summary) else found.estimate


@dataclass(frozen=True)
class NumberFormat:
    digits: int

    def __call__(self, value: float | None) -> str:
        return number(value, self.digits)

    def centre(self, found: Estimate | None) -> str:
        return self(centre(found)) if found else MISSING

    def interval(self, found: Estimate) -> str:
        return "" if found.ci_low is None else f"[{self(found.ci_low)}, {self(found.ci_high)}]"

    def with_interval(self, found: Estimate) -> str:
        return f"{self.centre(found)} {self.interval(found)}".strip()


class AnalysedStudy:
    def __init__(self, snapshot: Snapshot, results: Results | None = None) -> None:
        self.snapshot, self.design = snapshot, snapshot.design
        self.results = results or snapshot.analyse()
        arms, comparisons = self.design.arms, self.design.comparisons
        present = {row["arm"] for row in snapshot.participants}
        self.empty_arms = [arm for arm in arms if arm not in present]
        self.arm_groups = [
            arms[at : at + _ARMS_A_TABLE] for at in range(0, len(arms), _ARMS_A_TABLE)
        ]
        self.outcomes = sorted(self.design.outcomes, key=lambda one: not one.primary)
        self.tested_outcomes = [one for one in self.outcomes if self.results.tests_of(one.name)]
        self.tests = [TESTS[name] for name in dict.fromkeys(one.test for one in comparisons)]
        self.held_out = [one.name for one in self.design.simulators if one.use == "held-out"]

        # The words below keep simulated, exploratory and post hoc results labelled everywhere.
        participant = "simulated participant" if snapshot.simulated else "participant"
        self.head_count = counted(len(snapshot.participants), participant)
        self.who = "simulated participants" if snapshot.simulated else "people"
        self.kind = "exploratory" if snapshot.exploratory_because else "planned"
        self.panel_suffix = ", post hoc" if snapshot.post_hoc else ""

    @property
    def banner(self) -> str:
        """Goes on every figure and table, since they travel without the report."""
        if self.snapshot.simulated:
            return "Rehearsal: simulated participants, no people"
        if self.snapshot.pilot:
            return "Pilot: exploratory"
        if self.snapshot.source:
            return "Not preregistered here"
        return "Exploratory" if self.snapshot.exploratory_because else ""

    @property
    def estimated_outcomes(self) -> list[Variable]:
        """Those with a difference to draw. A rank test gives none."""
        tests = (one for one in self.results.primary if one.contrast.estimate is not None)
        names = {one.comparison.outcome for one in tests}
        return [one for one in self.outcomes if one.name in names]

    @property
    def distributions(self) -> list[OutcomeData]:
        data = (self.results.data[one.name] for one in self.outcomes if not one.binary)
        return [one for one in data if one.observed.any()]

    @property
    def complete_case_outcomes(self) -> list[Variable]:
        tests = (one for one in self.results.primary if one.sample == COMPLETE_CASES)
        return [self.design.outcome(one.comparison.outcome) for one in tests]

    def outcomes_tested_by(self, test: HypothesisTest) -> list[Variable]:
        names = {one.outcome for one in self.design.comparisons if one.test == test.name}
        return [one for one in self.outcomes if one.name in names]

    def is_corrected(self, tests: list[ContrastResult]) -> bool:
        return any(self.design.family_sizes[one.comparison.family] > 1 for one in tests)

    def why_not_imputed(self, test: ContrastResult) -> str | None:
        if test.contrast.note or not self.design.analysis.imputes(test.comparison.test):
            return None
        return self.results.data[test.comparison.outcome].imputation_refusal(test.comparison)

    def per_protocol(self, test: ContrastResult) -> Contrast:
        """Return the same contrast per protocol, or itself if there is no such analysis."""
        others = (one for one in self.results.per_protocol if one.comparison == test.comparison)
        return next(others, test).contrast

    def adjusted(self, test: ContrastResult) -> Contrast:
        """Return the same pair adjusted for covariates, or itself if there are none."""
        key = attrgetter("comparison.outcome", "comparison.arm", "comparison.control")
        return next((one for one in self.results.adjusted if key(one) == key(test)), test).contrast

    def number_format(self, outcome: str) -> NumberFormat:
        """Choose enough decimals for the outcome's spread."""
        spread = max((one.sd or 0 for one in self.results.arms[outcome].values()), default=0)
        size = math.floor(math.log10(spread)) if spread else 0
        return NumberFormat(min(1 - size, 12) if size < 0 else max(2 - size, 0))

    def p(self, value: float | None) -> str:
        return p_against(value, self.design.analysis.alpha)

    def p_values(self, found: Contrast) -> list[str]:
        """Name each p that a claim rests on."""
        values = {"adjusted": found.p_adjusted, "randomisation": found.p_randomisation}
        written = {name: self.p(p) for name, p in values.items() if p is not None}
        return [f"{name} p {p}" if "<" in p else f"{name} p = {p}" for name, p in written.items()]

    def test_suffix(self, comparison: Comparison) -> str:
        """Name the test, where an outcome has several."""
        tests = {one.test for one in self.design.comparisons if one.outcome == comparison.outcome}
        return f" ({TESTS[comparison.test].label})" if len(tests) > 1 else ""

    def pair(self, comparison: Comparison) -> str:
        return f"{comparison.arm} − {comparison.control}{self.test_suffix(comparison)}"

    def sample_name(self, test: ContrastResult) -> str:
        """Nothing shows that a table from elsewhere holds everyone who was assigned."""
        if self.snapshot.source:
            return test.sample.replace(INTENTION_TO_TREAT, "all rows")
        return test.sample

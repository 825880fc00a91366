"""What every part of the report draws on, and the words and figures that they share."""

import math
from dataclasses import dataclass
from datetime import datetime

from study.analysis.bootstrap import Interval
from study.analysis.planned import INTENTION_TO_TREAT, ContrastResult
from study.analysis.results import Results
from study.common.formatting import MISSING, number
from study.protocol.analysis_spec import AnalysisSpec, Comparison, Variable
from study.protocol.resolved import ResolvedProtocol
from study.reports.document import Cell
from study.reports.snapshot import Snapshot
from study.stats.contrasts import Contrast
from study.stats.hypothesis_tests import TESTS
from study.stats.summaries import Summary

Found = Interval | Contrast | Summary


@dataclass(frozen=True)
class Units:
    """Writes one outcome's figures, with enough decimals for its spread."""

    digits: int

    def __call__(self, value: float | None) -> str:
        return number(value, self.digits)

    def span(self, found: Found) -> str:
        return f"{self(found.ci_low)} to {self(found.ci_high)}"

    def bracketed(self, found: Found) -> str:
        return "" if found.ci_low is None else f"[{self(found.ci_low)}, {self(found.ci_high)}]"

    def inline(self, found: Found) -> str:
        return f"{self(centre(found))} {self.bracketed(found)}".strip()

    def cell(self, found: Found | None, *details: str) -> Cell:
        if found is None or centre(found) is None:
            return Cell(MISSING)
        lines = [self.bracketed(found) or "no interval", *details]
        return Cell(self(centre(found)), "\n".join(lines))


@dataclass(frozen=True)
class Evidence:
    snapshot: Snapshot
    results: Results

    @property
    def design(self) -> AnalysisSpec:
        return self.snapshot.design

    @property
    def plan(self) -> ResolvedProtocol | None:
        conduct = self.snapshot.conduct
        return conduct.plan if conduct else None

    @property
    def who(self) -> str:
        return "simulated participants" if self.snapshot.simulated else "people"

    @property
    def kind(self) -> str:
        """What its contrasts may be called."""
        return "exploratory" if self.snapshot.exploratory_because else "planned"

    @property
    def mark(self) -> str:
        """Goes on every figure and table, since they travel without the report."""
        if self.snapshot.simulated:
            return "Rehearsal: simulated participants, no people"
        if self.snapshot.pilot:
            return "Pilot: exploratory"
        if self.snapshot.source:
            return "Not preregistered here"
        return "Exploratory" if self.snapshot.exploratory_because else ""

    @property
    def outcomes(self) -> list[Variable]:
        return sorted(self.design.outcomes, key=lambda one: not one.primary)

    @property
    def tested_outcomes(self) -> list[Variable]:
        return [one for one in self.outcomes if self.results.tests_of(one.name)]

    @property
    def late(self) -> str:
        """Goes after every mention of a panel that is post hoc."""
        return ", post hoc" if self.snapshot.post_hoc else ""

    @property
    def unplayed(self) -> int:
        """How many of the panel's planned episodes have no score."""
        conduct = self.snapshot.conduct
        if conduct is None:
            return 0
        planned = conduct.registration.plan.panel_episodes * len(self.design.arms)
        played = sum(one.episode.outcomes is not None for one in conduct.episodes)
        return planned * len(self.design.simulators) - played

    def units(self, outcome: str) -> Units:
        spread = max((one.sd or 0 for one in self.results.arms[outcome].values()), default=0)
        size = math.floor(math.log10(spread)) if spread else 0
        return Units(min(1 - size, 12) if size < 0 else max(2 - size, 0))

    def p(self, value: float | None) -> str:
        """With enough decimals to show on which side of alpha it lies."""
        alpha, digits = self.design.analysis.alpha, 3
        while (
            value is not None and digits < 8 and (round(value, digits) < alpha) != (value < alpha)
        ):
            digits += 1
        if value is not None and value < 0.001:
            return "< 0.001" if alpha >= 0.001 else f"{value:.2g}"
        return number(value, digits)

    def p_is(self, value: float | None) -> str:
        written = self.p(value)
        return f"p {written}" if written.startswith("<") else f"p = {written}"

    def p_values(self, found: Contrast) -> list[str]:
        """Name each p that a claim rests on."""
        named = {"adjusted": found.p_adjusted, "randomisation": found.p_randomisation}
        return [f"{name} {self.p_is(p)}" for name, p in named.items() if p is not None]

    def by_test(self, comparison: Comparison) -> str:
        """Name the test, where an outcome has several."""
        tests = {one.test for one in self.design.comparisons if one.outcome == comparison.outcome}
        return f" ({TESTS[comparison.test].label})" if len(tests) > 1 else ""

    def pair(self, comparison: Comparison) -> str:
        return f"{comparison.arm} − {comparison.control}{self.by_test(comparison)}"

    def sample_name(self, tested: ContrastResult) -> str:
        """Nothing shows that a table from elsewhere holds everyone who was assigned."""
        return (
            tested.sample.replace(INTENTION_TO_TREAT, "all rows")
            if self.snapshot.source
            else tested.sample
        )

    def label(self, comparison: Comparison) -> Cell:
        return Cell(self.pair(comparison), self.design.outcome(comparison.outcome).label)


def centre(found: Found) -> float | None:
    return found.mean if isinstance(found, Summary) else found.estimate


def level(confidence: float) -> str:
    """Write it with two digits of its shortfall, so that it is never rounded to 100%."""
    return f"{100 - float(f'{100 * (1 - confidence):.2g}'):.10g}%"


def share(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.0%})" if whole else "0"


def day(at: str) -> str:
    return f"{(moment := datetime.fromisoformat(at)).day} {moment:%B %Y}"

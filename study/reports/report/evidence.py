"""What every part of the report draws on, and the words and figures that they share."""

import math
from dataclasses import dataclass
from datetime import datetime

from study.analysis.bootstrap import Interval
from study.analysis.contrasts import Contrast
from study.analysis.planned import INTENTION_TO_TREAT, Tested
from study.analysis.results import Results
from study.analysis.summaries import Summary
from study.protocol.design import Comparison, Design, Variable
from study.protocol.plan import Plan
from study.reports.document import Cell
from study.reports.numbers import MISSING, number, p_value
from study.reports.snapshot import Snapshot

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
    def design(self) -> Design:
        return self.snapshot.design

    @property
    def plan(self) -> Plan | None:
        conduct = self.snapshot.conduct
        return conduct.registration.plan if conduct else None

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
    def post_hoc_episodes(self) -> int:
        return sum(bool(row["post_hoc"]) for row in self.snapshot.panel)

    @property
    def panel_name(self) -> str:
        return "Held-out panel, post hoc" if self.post_hoc_episodes else "Held-out panel"

    def units(self, outcome: str) -> Units:
        spread = max((one.sd or 0 for one in self.results.arms[outcome].values()), default=0)
        needed = 1 - math.floor(math.log10(spread)) if spread else 0
        return Units(min(max(needed, 2), 12))

    def sample_name(self, tested: Tested) -> str:
        """Nothing shows that a table from elsewhere holds everyone who was assigned."""
        return (
            tested.sample.replace(INTENTION_TO_TREAT, "all rows")
            if self.snapshot.source
            else tested.sample
        )

    def label(self, comparison: Comparison) -> Cell:
        return Cell(pair(comparison), self.design.outcome(comparison.outcome).label)


def centre(found: Found) -> float | None:
    return found.mean if isinstance(found, Summary) else found.estimate


def pair(comparison: Comparison) -> str:
    return f"{comparison.arm} − {comparison.control}"


def p_is(p: float | None) -> str:
    written = p_value(p)
    return f"p {written}" if written.startswith("<") else f"p = {written}"


def share(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.0%})" if whole else "0"


def day(at: str) -> str:
    return f"{(moment := datetime.fromisoformat(at)).day} {moment:%B %Y}"

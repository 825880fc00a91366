"""What the rest of sim2human can ask of a test."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from study.stats.contrasts import Contrast, NotEstimable, holm
from study.stats.power import Effect, Means, Rates
from study.stats.small_samples import needs_randomisation
from study.stats.summaries import CONFIDENCE, checked_cell, describe_too_few, is_constant

if TYPE_CHECKING:
    from study.stats.arrays import Floats
    from study.stats.pairs import Pair


class HypothesisTest(ABC):
    """A two-sided test of an arm against its control."""

    # As a protocol spells it.
    name: str
    # Its usual name, and the word that stands before "test" in a sentence, such as "Fisher's".
    label: str
    short_label: str
    # What a preregistration promises after the label.
    estimates: str
    # A sentence on how its randomisation test differs from that of the plain values.
    small_samples = ""
    # What the codebook calls its statistic, if it has one.
    statistic = ""
    # The figures that `sim2human contrast` shows, by their headings.
    columns: tuple[str, ...] = ("Diff.", "95% CI", "t", "df", "p", "Holm p")

    # Whether it suits only outcomes of 0 or 1.
    binary_only = False
    # Whether it uses every arm's values, to adjust for scenarios and covariates.
    adjusts = False
    # Whether its interval stays wide enough where an arm's values hardly vary.
    allows_for_unseen = False

    @property
    def pools(self) -> bool:
        return isinstance(self, PoolableTest)

    @property
    def methods_label(self) -> str:
        """How a report's Methods name it."""
        return self.label

    @property
    def heading(self) -> str:
        """What `sim2human contrast` prints above its table."""
        return self.label

    @abstractmethod
    def table_cell(self, contrast: Contrast) -> tuple[str, str]:
        """Return the two lines of a report's "Test" column."""

    @abstractmethod
    def compare(self, pair: Pair) -> Contrast:
        """Test arms that have two values or more each, or raise `NotEstimable`.

        The estimate's sign says which arm is higher. Without one, the statistic must be a U.
        """

    def run(self, pair: Pair) -> Contrast:
        """Return the figures, or a note on why there are none. No other test ever stands in."""
        import numpy as np

        names = pair.arm, pair.control
        cells = [checked_cell(cell, binary=self.binary_only) for cell in pair.cells]
        lacks = [
            f"{name} has {describe_too_few(cell)}"
            for name, cell in zip(names, cells, strict=True)
            if len(cell) < 2
        ]
        if lacks:
            return pair.not_estimable(" and ".join(lacks))
        try:
            with np.errstate(all="ignore"):
                found = self.compare(pair)
        except NotEstimable as reason:
            return pair.not_estimable(str(reason))
        if not all(np.isfinite(one) for one in vars(found).values() if isinstance(one, float)):
            return pair.not_estimable("the values are too large or too small")
        return found

    def against_control(
        self, cells: Mapping[str, Sequence[float]], control: str
    ) -> tuple[list[Contrast], list[str]]:
        """Test every other arm as one family. Also return warnings about the intervals."""
        from study.stats.pairs import Pair

        pairs = [Pair.of(cells, arm, control) for arm in cells if arm != control]
        family = holm([self.randomised(pair, self.run(pair)) for pair in pairs])
        bounded = {arm for one in family if one.ci_low is not None for arm in (one.arm, control)}
        return family, [
            f"Arm {arm!r} has no variance, so its interval rules out no effect."
            for arm, values in cells.items()
            if arm in bounded and is_constant(values) and not self.allows_for_unseen
        ]

    def randomised(self, pair: Pair, contrast: Contrast) -> Contrast:
        """Fill in `p_randomisation`, if these values need it."""
        if contrast.note or not needs_randomisation(*pair.cells):
            return contrast
        return replace(contrast, p_randomisation=self.randomisation_p(pair))

    def randomisation_p(self, pair: Pair) -> float | None:
        return pair.randomisation_p(pair.joined)

    def interval(self, pair: Pair, contrast: Contrast, confidence: float) -> tuple[float, float]:
        """Return the contrast's interval at another confidence. This is for a t interval."""
        from scipy import special

        estimate, high, df = contrast.estimate, contrast.ci_high, contrast.df
        if estimate is None or high is None or df is None:
            raise NotImplementedError(f"{self.label} has no t interval, so must define its own.")
        wanted, given = (special.stdtrit(df, (1 - one) / 2) for one in (confidence, CONFIDENCE))
        margin = float((high - estimate) * wanted / given)
        return estimate - margin, estimate + margin

    def means(self, d: float) -> Effect:
        """Return an effect that knows this test's power against means `d` SDs apart."""
        return Means(d)

    def rates(self, control: float, arm: float) -> Effect:
        """Return an effect that knows this test's power against these two rates."""
        return Rates(control, arm)


class PoolableTest(HypothesisTest):
    """A test whose estimate has a variance, so that Rubin's rules can pool it over imputations.

    `completed` has everyone's values, in a row for each imputation. Any other test uses complete
    cases, and its tipping point is found by filling in values of the scale.
    """

    @abstractmethod
    def pooled(self, pair: Pair, completed: Floats) -> Contrast:
        """Test the people who have a value in `pair`, or raise `NotEstimable`."""

    @abstractmethod
    def retest(self, pair: Pair, completed: Floats) -> Callable[[Sequence[Floats]], Contrast]:
        """Return the pooled test as a function of the arm's and the control's missing values.

        The search for a tipping point calls it dozens of times, so it should redo little.
        """

"""Mann–Whitney's test of ranks."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from study.common.formatting import number
from study.stats.contrasts import Contrast, NotEstimable
from study.stats.hypothesis_tests.base import HypothesisTest
from study.stats.power import Effect, Means
from study.stats.summaries import is_constant

if TYPE_CHECKING:
    from study.stats.pairs import Pair

# What a participant is worth to this test, against the t test, on normal data.
_EFFICIENCY = 3 / math.pi


class MannWhitney(HypothesisTest):
    name = "mann-whitney"
    label = "Mann–Whitney test"
    short_label = "Mann–Whitney's"
    heading = "Mann-Whitney U test"
    estimates = "by the normal approximation, with tie and continuity corrections"
    small_samples = "For Mann–Whitney's test, it uses their ranks."
    statistic = "the arm's Mann–Whitney U"
    columns = ("U", "p", "Holm p")

    def table_cell(self, contrast: Contrast) -> tuple[str, str]:
        return f"U = {number(contrast.statistic, 1)}", "Mann–Whitney"

    def compare(self, pair: Pair) -> Contrast:
        from scipy import stats

        if is_constant(pair.joined):
            raise NotEstimable("no variance, as every value is tied")
        # Left to itself, SciPy switches to the exact test for small samples without ties.
        ranks = stats.mannwhitneyu(*pair.cells, method="asymptotic", use_continuity=True)
        return pair.contrast(statistic=ranks.statistic, p=ranks.pvalue)

    def randomisation_p(self, pair: Pair) -> float:
        from scipy import stats

        return pair.randomisation_p(stats.rankdata(pair.joined))

    def means(self, d: float) -> Effect:
        return RankedMeans(d)


class RankedMeans(Means):
    def power(self, n: float, alpha: float) -> float:
        # In very small arms, even values that don't overlap at all are not significant.
        z = (n**2 - 1) / 2 / math.sqrt(n**2 * (2 * n + 1) / 12)
        if math.erfc(z / math.sqrt(2)) >= alpha:
            return 0.0
        return super().power(n * _EFFICIENCY, alpha)

    def method(self, n: float) -> str:
        return "Mann–Whitney test, approximated by a t test on 3/π of the sample"

"""Analyses that stand beside the planned contrasts."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from study.analysis.sample import OutcomeData
from study.protocol.analysis_spec import ScaleItems
from study.stats.contrasts import holm
from study.stats.hypothesis_tests.welch import Welch
from study.stats.pairs import Pair
from study.stats.small_samples import needs_randomisation
from study.stats.summaries import (
    CONFIDENCE,
    Summary,
    describe_too_few,
    is_constant,
    not_estimable,
    summarise,
)


@dataclass(frozen=True)
class Anova:
    n: int
    statistic: float | None = None
    df: float | None = None
    df_error: float | None = None
    p: float | None = None
    note: str | None = None
    significant: bool = False


@dataclass(frozen=True)
class Reliability:
    items: int
    n: int
    alpha: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    note: str | None = None


@dataclass(frozen=True)
class Spread:
    arm: str
    by_checkpoint: dict[int, Summary]
    # Of the checkpoints' means, so it includes their sampling error.
    sd: float | None


def welch_anova(data: OutcomeData) -> Anova:
    import pingouin

    cells = {arm: data.cell(arm) for arm in data.design.arms}
    n = sum(map(len, cells.values()))
    for arm, cell in cells.items():
        if len(cell) < 2 or is_constant(cell) or not np.var(cell):
            lack = describe_too_few(cell) if len(cell) < 2 else "no variance"
            return Anova(n, note=not_estimable(f"{arm} has {lack}"))
    rows = pd.DataFrame(
        {"arm": number, "y": value} for number, cell in enumerate(cells.values()) for value in cell
    )
    found = pingouin.welch_anova(rows, dv="y", between="arm").iloc[0]
    statistic, df, df_error, p = map(float, found[["F", "ddof1", "ddof2", "p_unc"]])
    alpha = data.design.analysis.alpha
    significant = p < alpha and _borne_out(cells, alpha)
    return Anova(n, statistic, df, df_error, p, significant=significant)


def _borne_out(cells: dict[str, list[float]], alpha: float) -> bool:
    """Where arms are too small for F, some pair must differ at Bonferroni's level for all pairs."""
    pairs = [Pair.of(cells, *arms) for arms in combinations(cells, 2)]
    if not any(needs_randomisation(*pair.cells) for pair in pairs):
        return True
    welch, level = Welch(), alpha / len(pairs)

    def differ(pair: Pair) -> bool:
        found = welch.run(pair)
        if found.p is None or found.p >= level:
            return False
        return holm([welch.randomised(pair, found)], level)[0].significant

    return any(map(differ, pairs))


def reliability(scale: ScaleItems, participants: pd.DataFrame) -> Reliability:
    """Cronbach's alpha with Feldt's interval, over those who answered every item."""
    import pingouin

    answers = participants.loc[participants["included"].astype(bool), list(scale.items)]
    signs = [-1 if item in scale.reversed else 1 for item in scale.items]
    scores = answers.astype(float).dropna() * signs
    n, items = scores.shape
    if n < 2:
        return Reliability(items, n, note=not_estimable("fewer than two people answered it all"))
    if is_constant(list(scores.sum(axis=1))):
        return Reliability(items, n, note=not_estimable("no variance"))
    # pingouin rounds its interval to three decimals, and no option stops that.
    alpha, _ = pingouin.cronbach_alpha(scores)
    least, most = stats.f.interval(CONFIDENCE, n - 1, (n - 1) * (items - 1))
    low, high = (float(1 - (1 - alpha) * f) for f in (most, least))
    return Reliability(items, n, float(alpha), low, high)


def checkpoint_spreads(data: OutcomeData) -> list[Spread]:
    """One for each arm whose participants met more than one checkpoint."""
    if "checkpoint" not in data.table:
        return []
    met, spreads = data.table["checkpoint"].astype(float).fillna(1).to_numpy(int), []
    for arm in data.design.arms:
        own = data.in_arm[arm]
        if len(numbers := np.unique(met[own])) > 1:
            cells = {
                int(number): summarise(
                    list(data.values[own & data.observed & (met == number)]),
                    binary=data.outcome.binary,
                )
                for number in numbers
            }
            means = [one.mean for one in cells.values() if one.mean is not None]
            spreads.append(Spread(arm, cells, summarise(means).sd))
    return spreads

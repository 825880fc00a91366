"""An arm against its control on one outcome, and Holm's correction over a family."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from study.stats.summaries import CONFIDENCE

if TYPE_CHECKING:
    from study.stats.arrays import Floats

# Values or statistics this close, relative to their scale, differ only by rounding.
TIED = 1e-9


class NotEstimable(Exception):
    """Its message is the reason."""


@dataclass(frozen=True)
class Contrast:
    """Arm minus control. A figure is None if the test has no such figure, or `note` says why."""

    arm: str
    control: str
    n: int
    n_control: int
    estimate: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    statistic: float | None = None
    df: float | None = None
    p: float | None = None
    p_adjusted: float | None = None
    hedges_g: float | None = None
    note: str | None = None
    # None where the arms are large enough to do without that test.
    p_randomisation: float | None = None
    # Whether a difference may be claimed. Only `holm` decides it.
    significant: bool = False

    @property
    def p_claim(self) -> float | None:
        """A claim needs both tests, so it rests on the larger of their p-values."""
        if self.p is None or self.p_randomisation is None:
            return self.p
        # An exact p can equal its level, and rounding must not make that significant.
        return max(self.p, self.p_randomisation * (1 + TIED))

    @property
    def conclusion(self) -> int:
        """1 if the arm is significantly higher, -1 if lower, and otherwise 0."""
        return self.direction if self.significant else 0

    @property
    def direction(self) -> int:
        """1 if the arm came out higher, and otherwise -1. A rank test has only its U to tell."""
        if self.estimate is None:
            return 1 if (self.statistic or 0) > self.n * self.n_control / 2 else -1
        return 1 if self.estimate > 0 else -1


def t_contrast(blank: Contrast, estimate: float, se: float, df: float) -> Contrast:
    from scipy import special

    margin = special.stdtrit(df, (1 + CONFIDENCE) / 2) * se
    return replace(
        blank,
        estimate=float(estimate),
        ci_low=float(estimate - margin),
        ci_high=float(estimate + margin),
        statistic=float(estimate / se),
        df=float(df),
        p=float(2 * special.stdtr(df, -abs(estimate / se))),
    )


def pooled_contrast(
    blank: Contrast, estimates: "Floats", variances: "Floats", complete_df: float
) -> Contrast:
    """Pool imputations by Rubin's rules, with Barnard and Rubin's (1999) degrees of freedom."""
    count = len(estimates)
    between = (1 + 1 / count) * estimates.var(ddof=1)
    total = variances.mean() + between
    lost = between / total
    observed_df = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - lost)
    df = 1 / (lost**2 / (count - 1) + 1 / observed_df)
    return t_contrast(blank, estimates.mean(), math.sqrt(total), df)


def holm(family: Sequence[Contrast], alpha: float = 0.05) -> list[Contrast]:
    """Fill in `p_adjusted` and `significant`.

    The larger of a contrast's two p-values is valid if either is, so Holm's method on the larger
    ones holds the family's error. What is not estimable still counts towards the family.
    """
    registered = _adjusted([one.p for one in family])
    claims = _adjusted([one.p_claim for one in family])
    return [
        replace(one, p_adjusted=p, significant=claim is not None and claim < alpha)
        for one, p, claim in zip(family, registered, claims, strict=True)
    ]


def _adjusted(family: Sequence[float | None]) -> list[float | None]:
    import pingouin

    # pingouin would leave a NaN out of the family's size. A p of 1 counts, and changes no other.
    _, adjusted = pingouin.multicomp([1.0 if p is None else p for p in family], method="holm")
    return [None if p is None else float(own) for p, own in zip(family, adjusted, strict=True)]


def holm_level(others: Sequence[float | None], alpha: float) -> float:
    """Return the p below which a contrast is significant, while the rest of its family stays."""
    left = len(others) + 1
    for p in sorted(p for p in others if p is not None):
        if p >= alpha / left:
            break
        left -= 1
    return alpha / left

"""The data that a test is given: an arm and its control, among everyone who was assigned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from study.stats.arrays import Flags, Floats, Names
from study.stats.contrasts import Contrast, NotEstimable
from study.stats.randomisation import randomisation_p
from study.stats.regression import Regression
from study.stats.summaries import checked_cell, is_constant, not_estimable


class Assignment:
    """Each person's arm and scenario, and the columns that code their covariates."""

    def __init__(
        self, in_arm: Mapping[str, Flags], scenarios: Names, covariates: Sequence[Floats] = ()
    ) -> None:
        self.in_arm, self.scenarios, self._covariates = in_arm, scenarios, covariates
        self._regressions: dict[bytes, Regression] = {}

    @cached_property
    def predictors(self) -> Floats:
        """A column for each arm, and then for all that is adjusted for."""
        arms = np.column_stack(list(self.in_arm.values()))
        return np.hstack([arms, indicators(self.scenarios), *self._covariates], dtype=float)

    def regression(self, rows: Flags) -> Regression:
        """Return the model of these people, which all of an outcome's contrasts share."""
        if (key := rows.tobytes()) not in self._regressions:
            self._regressions[key] = Regression(list(self.in_arm), self.predictors, rows)
        return self._regressions[key]


def indicators(labels: Names) -> Floats:
    names, places = np.unique(labels, return_inverse=True)
    return np.asarray(places[:, None] == np.arange(len(names)), dtype=float)


@dataclass(frozen=True)
class Pair:
    arm: str
    control: str
    people: Assignment
    # Everyone's, in any arm. NaN for whoever lacks a value or is left out.
    values: Floats

    @classmethod
    def of(cls, cells: Mapping[str, Sequence[float]], arm: str, control: str) -> Self:
        """Pair two arms' values, with nothing to adjust for. Raise ValueError for a NaN."""
        values = np.array(checked_cell([*cells[arm], *cells[control]], binary=False))
        in_arm = np.arange(len(values)) < len(cells[arm])
        people = Assignment({arm: in_arm, control: ~in_arm}, np.full(len(values), ""))
        return cls(arm, control, people, values)

    @cached_property
    def observed(self) -> Flags:
        return ~np.isnan(self.values)

    @cached_property
    def seen(self) -> list[Flags]:
        """Who has a value in the arm, and who in the control."""
        return [self.people.in_arm[name] & self.observed for name in (self.arm, self.control)]

    @cached_property
    def missing(self) -> list[Flags]:
        return [self.people.in_arm[name] & ~self.observed for name in (self.arm, self.control)]

    @cached_property
    def cells(self) -> tuple[list[float], list[float]]:
        return self.values[self.seen[0]].tolist(), self.values[self.seen[1]].tolist()

    @property
    def joined(self) -> list[float]:
        """The arm's values, and then the control's."""
        return self.cells[0] + self.cells[1]

    def filled(self, missing: Sequence[Floats]) -> Self:
        """Return the pair with these in place of the arm's and the control's missing values."""
        values = self.values.copy()
        for rows, own in zip(self.missing, missing, strict=True):
            values[rows] = own
        return replace(self, values=values)

    def require_variance(self) -> None:
        # A single constant arm leaves a t test well defined, as it does in R.
        if all(map(is_constant, self.cells)):
            raise NotEstimable("no variance in either arm")

    def randomisation_p(self, scores: Sequence[float] | Floats) -> float:
        """Run the randomisation test on a score for each of the `joined` values."""
        in_arm = np.arange(len(scores)) < len(self.cells[0])
        return randomisation_p(np.array(scores, dtype=float), in_arm)

    def contrast(self, **figures: Any) -> Contrast:
        plain: dict[str, Any] = {name: float(value) for name, value in figures.items()}
        return Contrast(self.arm, self.control, len(self.cells[0]), len(self.cells[1]), **plain)

    def not_estimable(self, reason: str) -> Contrast:
        return replace(self.contrast(), note=not_estimable(reason))

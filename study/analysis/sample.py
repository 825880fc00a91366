"""A table of participants, checked against its design and turned into arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from study.common.errors import UserError
from study.common.spreadsheets import unguarded
from study.protocol.analysis_spec import AnalysisSpec, Trait, Variable
from study.stats.summaries import Summary, summarise

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Names = NDArray[np.str_]


@dataclass(frozen=True)
class OutcomeData:
    """One outcome, for everyone assigned to whom it applies."""

    design: AnalysisSpec
    outcome: Variable
    table: pd.DataFrame

    @cached_property
    def arms(self) -> Names:
        return self.table["arm"].to_numpy(str)

    @cached_property
    def scenarios(self) -> Names:
        return self.table["scenario"].to_numpy(str)

    @cached_property
    def included(self) -> Flags:
        return self.table["included"].to_numpy(bool)

    @cached_property
    def values(self) -> Floats:
        """NaN for whoever lacks the outcome, or is not included."""
        return np.where(self.included, self.table[self.outcome.name].to_numpy(float), np.nan)

    @cached_property
    def observed(self) -> Flags:
        return ~np.isnan(self.values)

    @cached_property
    def predictors(self) -> Floats:
        """A column for each arm in the design's order, and then for all that is adjusted for."""
        scenarios = _indicators(self.table["scenario"])
        columns = [self.arms[:, None] == np.array(self.design.arms), scenarios]
        columns += [_coded(self.table[one.name], one) for one in self.design.covariates]
        return np.hstack(columns, dtype=float)

    @cached_property
    def ends(self) -> tuple[float, float]:
        """The ends of the scale, or else of the values seen."""
        outcome, seen = self.outcome, self.values[self.observed]
        return (
            float(seen.min()) if outcome.minimum is None else outcome.minimum,
            float(seen.max()) if outcome.maximum is None else outcome.maximum,
        )

    @cached_property
    def summaries(self) -> dict[str, Summary]:
        """Each arm's observed mean, with the one interval that it has wherever it is shown."""
        outcome, cut = self.outcome, self.design.guards_small_samples
        return {
            arm: summarise(
                self.cell(arm),
                binary=outcome.binary,
                minimum=outcome.minimum if cut else None,
                maximum=outcome.maximum if cut else None,
            )
            for arm in self.design.arms
        }

    def cell(self, arm: str) -> list[float]:
        return list(self.values[self.observed & (self.arms == arm)].tolist())

    def assigned(self, arm: str) -> int:
        return int((self.arms == arm).sum())

    def missing(self, arm: str) -> int:
        return self.assigned(arm) - len(self.cell(arm))


def measure(design: AnalysisSpec, table: pd.DataFrame) -> dict[str, OutcomeData]:
    return {
        outcome.name: OutcomeData(
            design,
            outcome,
            table[applies(outcome, table["scenario"])] if outcome.scenario_prefixes else table,
        )
        for outcome in design.outcomes
    }


def applies(outcome: Variable, scenarios: "pd.Series[str]") -> "pd.Series[bool]":
    return as_names(scenarios).str.startswith(outcome.scenario_prefixes or "").astype(bool)


def checked_table(design: AnalysisSpec, participants: pd.DataFrame) -> pd.DataFrame:
    """Read a table laid out like `participants.csv`."""
    numeric = [one.name for one in design.outcomes]
    numeric += [one.name for one in design.covariates if one.numeric]
    needed = ["arm", "included", *numeric, *design.analysis.covariates]
    if any(one.scenario_prefixes for one in design.outcomes):
        needed.append("scenario")
    if absent := [column for column in needed if column not in participants]:
        raise UserError(
            f"The table has no column {absent[0]!r}. Give an export's participants.csv."
        )
    if "status" in participants:
        # An id that the recruiter does not know is not a person, so it lacks no outcome.
        participants = participants[participants["status"] != "unrecognised"]
    if not participants["included"].isin([True, False]).all():
        raise UserError("The column 'included' must hold only the booleans True and False.")
    arms = known_names(participants["arm"], design.arms)
    if unknown := set(arms) - set(design.arms):
        raise UserError(
            f"The table has an arm {min(unknown)!r}, which the protocol lacks. Read the column "
            "as text, and check that the two belong together."
        )
    table = participants.assign(
        arm=arms,
        scenario=as_names(participants["scenario"]) if "scenario" in participants else "",
        **{name: _numbers(participants[name]) for name in numeric},
    )
    for outcome in design.outcomes:
        if outcome.binary and not table[outcome.name].dropna().isin([0, 1]).all():
            raise UserError(f"The column {outcome.name!r} must hold only 0, 1 and empty cells.")
    return table


def as_names(column: "pd.Series[Any]") -> "pd.Series[str]":
    return column.astype(object).where(column.notna(), "").astype(str)


def known_names(column: "pd.Series[Any]", known: Sequence[str]) -> "pd.Series[str]":
    """An export puts an apostrophe before a name that a spreadsheet would run."""
    names = as_names(column)
    return names if set(names) <= set(known) else names.map(unguarded)


def _numbers(column: "pd.Series[Any]") -> "pd.Series[float]":
    try:
        numbers = column.astype(float)
    except (ValueError, TypeError):
        numbers = None
    if numbers is None or np.isinf(numbers).any():
        raise UserError(f"The column {column.name!r} must hold only numbers and empty cells.")
    return numbers


def _indicators(labels: "pd.Series[str]") -> Flags:
    places, names = pd.factorize(labels, sort=True)
    return np.asarray(places[:, None] == np.arange(len(names)))


def _coded(column: "pd.Series[Any]", trait: Trait) -> Floats:
    """Randomisation makes it safe to treat a missing covariate as a value of its own."""
    if not trait.numeric:
        return _indicators(as_names(column)).astype(float)
    values = column.to_numpy(float)
    scaled, missing = np.zeros(len(values)), np.isnan(values)
    if len(seen := values[~missing]):
        scaled[~missing] = (seen - seen.mean()) / (np.ptp(seen) or 1)
    return np.column_stack([scaled, missing]).astype(float)

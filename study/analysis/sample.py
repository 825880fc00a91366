"""A table of participants, checked against its design and turned into arrays."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from study.common.errors import UserError
from study.common.spreadsheets import unguarded
from study.protocol.analysis_spec import AnalysisSpec, Comparison, Trait, Variable
from study.stats.arrays import Flags, Floats
from study.stats.imputation import impute
from study.stats.pairs import Assignment, Pair, indicators
from study.stats.small_samples import FEWEST_TO_IMPUTE_FROM
from study.stats.summaries import Summary, is_constant, summarise


class OutcomeData(Assignment):
    """One outcome, for everyone assigned to whom it applies."""

    def __init__(self, design: AnalysisSpec, outcome: Variable, table: pd.DataFrame) -> None:
        if outcome.scenario_prefixes:
            table = table[applies(outcome, table["scenario"])]
        arms = table["arm"].to_numpy(str)
        super().__init__(
            {arm: arms == arm for arm in design.arms},
            table["scenario"].to_numpy(str),
            [_coded(table[one.name], one) for one in design.covariates],
        )
        self.design, self.outcome, self.table = design, outcome, table
        self.included = table["included"].to_numpy(bool)
        # NaN for whoever lacks the outcome, or is not included.
        self.values = np.where(self.included, table[outcome.name].to_numpy(float), np.nan)
        self.observed = ~np.isnan(self.values)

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

    @cached_property
    def refusals(self) -> dict[str, str]:
        """Why nothing is imputed in an arm, for each arm of which that is so."""
        reasons = {}
        for arm in self.design.arms if self.design.guards_small_samples else ():
            if len(seen := self.cell(arm)) < FEWEST_TO_IMPUTE_FROM:
                reasons[arm] = f"{arm} has under {FEWEST_TO_IMPUTE_FROM} values to impute from"
            elif is_constant(seen):
                reasons[arm] = f"{arm} has no variance to impute from"
        return reasons

    @cached_property
    def completed(self) -> Floats:
        """The values, in a row for each imputation."""
        return impute(self, self.values, self.refusals)

    def imputation_refusal(self, comparison: Comparison, rows: Flags | None = None) -> str:
        """Say why the two arms can't be completed, for those included unless told."""
        return " and ".join(
            self.refusals[arm]
            for arm in (comparison.arm, comparison.control)
            if arm in self.refusals and self.has_gaps(arm, self.included if rows is None else rows)
        )

    def has_gaps(self, arm: str, rows: Flags) -> bool:
        return bool((rows & self.in_arm[arm] & ~self.observed).any())

    def pair(self, comparison: Comparison) -> Pair:
        return Pair(comparison.arm, comparison.control, self, self.values)

    def cell(self, arm: str) -> list[float]:
        return list(self.values[self.observed & self.in_arm[arm]].tolist())

    def assigned(self, arm: str) -> int:
        return int(self.in_arm[arm].sum())

    def missing(self, arm: str) -> int:
        return self.assigned(arm) - len(self.cell(arm))


def by_outcome(design: AnalysisSpec, table: pd.DataFrame) -> dict[str, OutcomeData]:
    return {outcome.name: OutcomeData(design, outcome, table) for outcome in design.outcomes}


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


def _coded(column: "pd.Series[Any]", trait: Trait) -> Floats:
    """Randomisation makes it safe to treat a missing covariate as a value of its own."""
    if not trait.numeric:
        return indicators(as_names(column).to_numpy(str))
    values = column.to_numpy(float)
    scaled, missing = np.zeros(len(values)), np.isnan(values)
    if len(seen := values[~missing]):
        scaled[~missing] = (seen - seen.mean()) / (np.ptp(seen) or 1)
    return np.column_stack([scaled, missing]).astype(float)


@dataclass(frozen=True)
class ArmFlow:
    assigned: int
    statuses: Counter[str]
    included: int
    left_out: Counter[str]
    per_protocol: int
    # Someone who broke two rules is counted under both.
    broken_rules: Counter[str]


def flow(arms: Sequence[str], participants: Sequence[Mapping[str, Any]]) -> dict[str, ArmFlow]:
    return {arm: _arm_flow([row for row in participants if row["arm"] == arm]) for arm in arms}


def _arm_flow(rows: Sequence[Mapping[str, Any]]) -> ArmFlow:
    included = [row for row in rows if row["included"]]
    return ArmFlow(
        assigned=len(rows),
        statuses=Counter(row["status"] for row in rows),
        included=len(included),
        left_out=Counter(
            row.get("exclusion_reason") or "no reason given" for row in rows if not row["included"]
        ),
        per_protocol=sum(bool(row["per_protocol"]) for row in rows),
        broken_rules=Counter(
            rule for row in included for rule in (row.get("broken_rules") or "").split("; ") if rule
        ),
    )

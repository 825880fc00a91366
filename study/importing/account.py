"""Says what was read, so that a misread table is seen before its report is believed."""

from collections import Counter
from collections.abc import Iterator, Sequence

from study.common.formatting import counted
from study.protocol.analysis_spec import AnalysisSpec
from study.reports.snapshot import Row, Snapshot


def of_people(snapshot: Snapshot, name: str) -> Iterator[str]:
    design, rows = snapshot.design, snapshot.participants
    who = "simulated " * snapshot.simulated + "pilot " * snapshot.pilot + "participant"
    yield f"Read {counted(len(rows), who)} from {name}."
    if snapshot.simulated:
        yield "These are simulated data, and no result about people."
    yield _by_arm(design, rows)
    if scenarios := {row["scenario"] for row in rows} - {None}:
        yield f"Scenarios: {len(scenarios)}."
    for outcome in design.outcomes:
        kind = " (binary)" * outcome.binary
        yield f"Outcome {outcome.name}{kind}: {_values(rows, outcome.name)}."
    for trait in design.covariates:
        yield f"Covariate {trait.label!r}: {_values(rows, trait.name)}."
    if design.exclusions:
        yield f"Broke an exclusion rule: {sum(bool(row['broken_rules']) for row in rows):,}."


def of_panel(snapshot: Snapshot, name: str) -> Iterator[str]:
    design, rows = snapshot.design, snapshot.panel
    simulators = counted(len({row["simulator"] for row in rows}), "simulator")
    yield f"Read {counted(len(rows), 'simulated episode')} of {simulators} from {name}."
    yield _by_arm(design, rows)
    for outcome in design.outcomes:
        if outcome.objective:
            yield f"Outcome {outcome.name}: {_values(rows, outcome.name)}."


def _by_arm(design: AnalysisSpec, rows: Sequence[Row]) -> str:
    sizes = Counter(row["arm"] for row in rows)
    return f"By arm: {', '.join(f'{sizes[arm]:,} in {arm!r}' for arm in design.arms)}."


def _values(rows: Sequence[Row], column: str) -> str:
    values = [row[column] for row in rows if row[column] is not None]
    if not values:
        return "no values"
    missing = f"{len(rows) - len(values):,} missing" if len(values) < len(rows) else "none missing"
    if isinstance(values[0], str):
        return f"{counted(len(values), 'label')}, {len(set(values))} distinct, {missing}"
    return f"{counted(len(values), 'number')} from {min(values):g} to {max(values):g}, {missing}"

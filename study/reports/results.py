"""The analysis set beside the panel's scores, outcome by outcome, ready to be shown."""

from dataclasses import dataclass
from typing import Any

from study.dialogue.task import Measure
from study.protocol.plan import Plan
from study.protocol.schema import Outcome
from study.simulators.scores import Estimate


@dataclass(frozen=True)
class SimulatorColumn:
    name: str
    use: str
    by_arm: dict[str, Estimate]

    def difference(self, arm: str, control: str) -> float | None:
        means = [self.by_arm[name].mean if name in self.by_arm else None for name in (arm, control)]
        return None if means[0] is None or means[1] is None else means[0] - means[1]


@dataclass(frozen=True)
class OutcomeResults:
    outcome: Outcome
    measure: Measure
    by_arm: dict[str, Estimate]
    contrasts: list[dict[str, Any]]
    # Empty when the protocol has no exclusion rules.
    per_protocol: list[dict[str, Any]]
    panel: list[SimulatorColumn]
    # What an agent that does nothing would score, where the task measures the outcome.
    do_nothing: float | None
    # Only outcomes that have a planned contrast get one.
    figure: str | None


def results(
    plan: Plan, rows: list[dict[str, Any]], *, simulated: bool, pilot: bool
) -> list[OutcomeResults]:
    # The web app imports this module for its types, and calls this function in a child process.
    import pandas as pd

    from study.analysis.results import analyse
    from study.analysis.tables import plain_rows
    from study.reports.figures import Series, means_figure

    protocol = plan.protocol
    columns = [
        "arm",
        "scenario",
        "included",
        "per_protocol",
        *(outcome.name for outcome in protocol.outcomes),
    ]
    analysis = analyse(protocol, pd.DataFrame(rows, columns=columns))
    by_rules: list[dict[str, Any]] = []
    note = "Rehearsal: simulated data, no people" if simulated else "Pilot: exploratory" * pilot
    sections = []
    for outcome in protocol.outcomes:
        by_arm = {
            row.pop("arm"): Estimate(**row)
            for row in plain_rows(analysis.arms)
            if row.pop("outcome") == outcome.name
        }
        contrasts = [
            row for row in plain_rows(analysis.contrasts) if row["outcome"] == outcome.name
        ]
        panel, measure, figure = _panel_columns(plan, outcome), protocol.measure(outcome), None
        if contrasts:
            figure = means_figure(
                measure,
                protocol.arm_names,
                Series("Simulated participants" if simulated else "People", [*by_arm.values()]),
                [
                    Series(
                        f"Panel: {one.name} ({one.use})", [one.by_arm.get(arm) for arm in by_arm]
                    )
                    for one in panel
                ],
                note,
            )
        floor = plan.do_nothing(outcome, rows)
        kept = [row for row in by_rules if row["outcome"] == outcome.name]
        sections.append(
            OutcomeResults(outcome, measure, by_arm, contrasts, kept, panel, floor, figure)
        )
    return sections


def _panel_columns(plan: Plan, outcome: Outcome) -> list[SimulatorColumn]:
    columns: dict[tuple[str, str], SimulatorColumn] = {}
    for arm in plan.arms:
        for score in arm.panel:
            if outcome.at_least is None and outcome.source_name in score.outcomes:
                key = score.simulator, score.use
                column = columns.setdefault(key, SimulatorColumn(*key, {}))
                column.by_arm[arm.name] = score.outcomes[outcome.source_name]
    order = ["held-out", "selection", "training"]
    return sorted(columns.values(), key=lambda column: order.index(column.use))

"""How each simulator fared against the task's control agents."""

from collections.abc import Sequence
from dataclasses import dataclass

from study.protocol.resolved import ResolvedProtocol
from study.reports.receipt.runs import ReportedRun
from study.simulators.check_record import RULE, SimulatorCheck, grouped_checks


@dataclass(frozen=True)
class SharedCheck:
    check: SimulatorCheck
    # All that recorded this very result.
    runs: list[str]


class Checks:
    def __init__(self, runs: Sequence[ReportedRun], plan: ResolvedProtocol | None) -> None:
        self.simulated = True
        self.rule = RULE
        by_run = {run.name: run.manifest.checks for run in runs}
        self.results = [SharedCheck(*one) for one in grouped_checks(by_run)]
        members = [(run, one) for run in runs for one in run.manifest.simulators]
        checked = {
            member.identity
            for run, member in members
            if any(one.simulator == member.name for one in run.manifest.checks)
        }
        met = [
            one for run in runs for one in (*run.manifest.trained_against, *run.panel.simulators)
        ]
        met += plan.panel.simulators if plan and plan.panel else ()
        self.not_checked = [*dict.fromkeys(one.name for one in met if one.identity not in checked)]

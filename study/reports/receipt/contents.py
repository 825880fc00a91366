"""The whole of receipt.json. The page is made from this and nothing else."""

from collections.abc import Sequence
from importlib.metadata import version

from study.dialogue.episode import cut_short_counts
from study.reports import curves
from study.reports.document import Report
from study.reports.receipt.checks import Checks
from study.reports.receipt.diversity import Diversity
from study.reports.receipt.humans import Humans
from study.reports.receipt.results import Results
from study.reports.receipt.runs import reported_runs
from study.reports.receipt.simulators import by_prompt, distinct_simulators, list_appearances
from study.reports.receipt.training import Training
from study.reports.receipt.uses import Uses
from study.reports.receipt.warnings import find_warnings
from study.reports.snapshot import Snapshot
from study.reports.templating import render_report
from study.runs.record import RunRecord
from study.simulators.fit_record import written


class Contents:
    def __init__(
        self, records: Sequence[RunRecord], snapshot: Snapshot | None, *, masked: bool
    ) -> None:
        conduct = snapshot.conduct if snapshot else None
        runs = reported_runs(records, conduct)
        # The runs name their simulators by their real paths, so the study's need theirs back.
        plan = conduct.registration.aliases.restore(conduct.registration.plan) if conduct else None
        appearances = list_appearances(runs, plan)

        self.format = 1
        self.software = f"sim2human {version('sim2human')}"
        self.warnings = find_warnings(runs, appearances, snapshot)
        self.simulators = distinct_simulators(appearances, conduct.episodes if conduct else ())
        self.uses = Uses(runs, appearances)
        self.results = Results(runs, appearances, conduct)
        self.checks = Checks(runs, plan)
        self.diversity = Diversity(runs)
        self.training = Training(runs, conduct)
        self.humans = Humans(snapshot, conduct, masked=masked) if snapshot and conduct else None

    def page(self) -> Report:
        steps = {one.run: one.steps for one in self.diversity.runs if isinstance(one.steps, list)}
        return render_report(
            "receipt/receipt.html",
            **vars(self),
            prompts=by_prompt(self.simulators),
            curves=curves.of_runs(steps) if steps else None,
            cut_short_counts=cut_short_counts,
            written=written,
        )

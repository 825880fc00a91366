"""Every name that the templates in `templates/report/` can use."""

from importlib.metadata import version
from typing import Any

from study.analysis.bootstrap import REPLICATES
from study.analysis.planned import COMPLETE_CASES, IMPUTED, IMPUTED_BUT_NOT_ALL, not_ruled_out
from study.analysis.results import Results
from study.analysis.sample import flow
from study.analysis.secondary import checkpoint_spreads
from study.analysis.transfer import Verdict
from study.dialogue.episode import StopReason
from study.reports.agreement import agreement_rows
from study.reports.receipt.checks import Checks
from study.reports.receipt.runs import reported_runs
from study.reports.report import plots, tallies
from study.reports.report.analysed_study import AnalysedStudy, NumberFormat
from study.reports.report.flow_diagram import flow_diagram, status_label
from study.reports.snapshot import Conduct, Snapshot, finished


def template_variables(snapshot: Snapshot, results: Results | None = None) -> dict[str, Any]:
    study, conduct = AnalysedStudy(snapshot, results), snapshot.conduct
    return {
        "study": study,
        "snapshot": snapshot,
        "design": study.design,
        "results": study.results,
        "who": study.who,
        # These two are None for a table from elsewhere.
        "conduct": conduct,
        "plan": conduct.plan if conduct else None,
        "later": AnalysedStudy(snapshot.after_lock) if snapshot.after_lock else None,
        "lacking_episodes": tallies.lacking_episodes(study.design, conduct) if conduct else 0,
        "checks": _checks(conduct) if conduct else None,
        "version": version("sim2human"),
        # Modules and functions.
        "plots": plots,
        "tallies": tallies,
        "agreement_rows": agreement_rows,
        "checkpoint_spreads": checkpoint_spreads,
        "finished": finished,
        "flow": flow,
        "flow_diagram": flow_diagram,
        "not_ruled_out": not_ruled_out,
        "status_label": status_label,
        # Types and constants.
        "NumberFormat": NumberFormat,
        "StopReason": StopReason,
        "Verdict": Verdict,
        "COMPLETE_CASES": COMPLETE_CASES,
        "IMPUTED": IMPUTED,
        "IMPUTED_BUT_NOT_ALL": IMPUTED_BUT_NOT_ALL,
        "REPLICATES": REPLICATES,
    }


def _checks(conduct: Conduct) -> Checks:
    # The runs name their simulators by their real paths, so the study's need theirs back.
    plan = conduct.registration.aliases.restore(conduct.registration.plan)
    return Checks(reported_runs((), conduct), plan)

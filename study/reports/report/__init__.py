"""The transfer report, whose words are in `templates/report/`.

The web app imports this module, and calls it in a child process.
"""

from typing import TYPE_CHECKING

from study.reports import html
from study.reports.document import Picture, Report
from study.reports.latex import tables_tex
from study.reports.snapshot import Snapshot
from study.reports.templating import render_report

if TYPE_CHECKING:
    from study.analysis.results import Results


def transfer_report(snapshot: Snapshot, results: "Results | None" = None) -> Report:
    from study.reports.report.variables import template_variables

    return render_report("report/report.html", **template_variables(snapshot, results))


def report_page(snapshot: Snapshot) -> str:
    return html.page(transfer_report(snapshot))


def report_files(snapshot: Snapshot, results: "Results") -> dict[str, str]:
    report = transfer_report(snapshot, results)
    figures = {
        f"figure-{one.name}.svg": one.svg for one in report.blocks if isinstance(one, Picture)
    }
    return {"report.html": html.page(report), "tables.tex": tables_tex(report), **figures}

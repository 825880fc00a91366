"""The transfer report."""

from study.analysis.results import Results
from study.reports import html
from study.reports.document import Report
from study.reports.snapshot import Snapshot


def report_files(snapshot: Snapshot, results: Results) -> dict[str, str]:
    return {"report.html": html.page(Report(snapshot.design.title, "", "", []))}

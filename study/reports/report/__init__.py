"""The transfer report. The web app imports this, and calls it in a child process."""

from typing import TYPE_CHECKING

from study.reports import html
from study.reports.document import Picture, Report
from study.reports.latex import tables_tex
from study.reports.snapshot import Snapshot

if TYPE_CHECKING:
    from study.analysis.results import Results


def transfer_report(snapshot: Snapshot, results: "Results | None" = None) -> Report:
    from study.reports.report import contrasts, findings, outcomes, participants, record, transfer
    from study.reports.report.after_lock import after_lock
    from study.reports.report.evidence import Evidence, day

    evidence = Evidence(snapshot, results or snapshot.analyse())
    parts = (
        findings.findings,
        contrasts.contrasts,
        transfer.transfer,
        outcomes.outcomes,
        participants.participants,
        contrasts.robustness,
    )
    sections = [part(evidence) for part in parts]
    if snapshot.after_lock:
        sections.append(after_lock(snapshot.after_lock))
    sections += [part(evidence) for part in (record.registration, record.methods, record.limits)]
    origin = snapshot.conduct or snapshot.source
    assert origin
    return Report(
        title=snapshot.design.title,
        subtitle=f"Transfer report on {origin.name}, as of {day(snapshot.taken_at)}",
        banner=evidence.mark,
        sections=sections,
    )


def report_page(snapshot: Snapshot) -> str:
    return html.page(transfer_report(snapshot))


def report_files(snapshot: Snapshot, results: "Results") -> dict[str, str]:
    report = transfer_report(snapshot, results)
    figures = {
        f"figure-{one.name}.svg": one.svg for one in report.blocks if isinstance(one, Picture)
    }
    return {"report.html": html.page(report), "tables.tex": tables_tex(report), **figures}

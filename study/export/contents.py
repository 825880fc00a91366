"""Every file of an export but its manifest."""

from collections.abc import Iterator
from dataclasses import replace

from study.common.spreadsheets import Sheet, csv_text
from study.export import transcripts
from study.export.codebook import codebook, labelled
from study.export.manifest import AFTER_LOCK, ANALYSIS_PLAN, version_file
from study.export.participants import assignment_columns, participants_sheet, ratings_sheet
from study.export.result_sheets import later_contrasts_sheet, result_sheets
from study.export.scripts import TEMPLATES, scripts
from study.protocol.load import protocol_toml
from study.reports.agreement import AGREEMENT_COLUMNS, agreement_rows
from study.reports.preregistration import markdown
from study.reports.receipt import make_receipt
from study.reports.report import report_files
from study.reports.snapshot import Conduct, Snapshot


def contents(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Yield each file's name and text."""
    design, results = snapshot.design, snapshot.analyse()
    sheets = [participants_sheet(snapshot)]
    sheets += [labelled(sheet, snapshot.labels) for sheet in result_sheets(snapshot, results)]
    if snapshot.panel:
        sheets.append(Sheet("panel.csv", transcripts.panel_columns(design), snapshot.panel))
    if conduct := snapshot.conduct:
        sheets += _record_sheets(snapshot, conduct)
        yield from _record_files(snapshot, conduct)
        yield from make_receipt((), snapshot, masked=False).files.items()
    if later := snapshot.after_lock:
        assert later.conduct
        tables = (
            participants_sheet(later),
            later_contrasts_sheet(later),
            ratings_sheet(later, later.conduct),
        )
        sheets += [replace(one, file=AFTER_LOCK + one.file) for one in tables if one.rows]
        if chats := later.conduct.transcripts:
            yield f"{AFTER_LOCK}transcripts.jsonl", transcripts.json_lines(chats)
    for sheet in (*sheets, codebook(sheets)):
        yield sheet.file, csv_text([column.name for column in sheet.columns], sheet.rows)
    yield ANALYSIS_PLAN, f"{design.model_dump_json(indent=1)}\n"
    yield from scripts(design, _comment(snapshot))
    yield "README.md", _readme(snapshot)
    yield from report_files(snapshot, results).items()


def _record_sheets(snapshot: Snapshot, conduct: Conduct) -> Iterator[Sheet]:
    yield transcripts.messages_sheet(snapshot, conduct)
    questions = conduct.plan.protocol.ratings
    if questions or conduct.ratings:
        yield ratings_sheet(snapshot, conduct)
        rows = agreement_rows(questions, conduct.ratings)
        yield labelled(Sheet("agreement.csv", AGREEMENT_COLUMNS, rows), snapshot.labels)
    # While people can still enter, a block's assignments would foretell its next ones.
    if conduct.seed:
        yield Sheet("assignments.csv", assignment_columns(snapshot.design), conduct.assignments)


def _record_files(snapshot: Snapshot, conduct: Conduct) -> Iterator[tuple[str, str]]:
    yield "transcripts.jsonl", transcripts.json_lines(conduct.transcripts)
    if conduct.episodes:
        yield "panel-transcripts.jsonl", transcripts.json_lines(transcripts.of_panel(conduct))

    yield "protocol.toml", _comment(snapshot) + protocol_toml(conduct.plan.protocol)
    for number, text in enumerate(conduct.versions):
        yield version_file(number), text
    if conduct.registration.sha256:
        yield "preregistration.md", markdown(conduct.registration)


def _comment(snapshot: Snapshot) -> str:
    return "".join(f"# {notice}\n" for notice in _notices(snapshot))


def _readme(snapshot: Snapshot) -> str:
    """It is for the reviewer, and holds nothing that a user wrote."""
    text = (TEMPLATES / "README.md").read_text(encoding="utf-8")
    return text.replace("NOTICES\n\n", "".join(f"**{one}**\n\n" for one in _notices(snapshot)))


def _notices(snapshot: Snapshot) -> list[str]:
    """Say what a reader must not mistake these data for."""
    rehearsal = "From a rehearsal: every" if snapshot.conduct else "Every"
    applies = {
        f"{rehearsal} participant was simulated.": snapshot.simulated,
        "From a pilot, which is no part of the main study.": snapshot.pilot,
        "The data come from elsewhere, and were not preregistered here.": snapshot.source,
    }
    return [notice for notice, holds in applies.items() if holds]

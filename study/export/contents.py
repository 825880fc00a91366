"""Every file of an export but its manifest."""

from collections.abc import Iterator

from study.common.spreadsheets import Sheet, csv_text
from study.export import after_lock, transcripts
from study.export.codebook import codebook, labelled
from study.export.manifest import version_file
from study.export.participants import assignment_columns, participants_sheet
from study.export.ratings import rating_sheets
from study.export.readme import notices, readme
from study.export.result_sheets import result_sheets
from study.export.scripts import scripts
from study.protocol.load import protocol_toml
from study.reports.preregistration import markdown
from study.reports.receipt import receipt_files
from study.reports.report import report_files
from study.reports.snapshot import Conduct, Snapshot

ANALYSIS_PLAN = "analysis-plan.json"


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
        yield from receipt_files(snapshot).items()
    if later := snapshot.after_lock:
        sheets += after_lock.sheets(later)
        yield from after_lock.files(later)
    for sheet in (*sheets, codebook(sheets)):
        yield sheet.file, csv_text([column.name for column in sheet.columns], sheet.rows)
    yield ANALYSIS_PLAN, f"{design.model_dump_json(indent=1)}\n"
    yield from scripts(design, _comment(snapshot))
    yield "README.md", readme(snapshot)
    yield from report_files(snapshot, results).items()


def _record_sheets(snapshot: Snapshot, conduct: Conduct) -> Iterator[Sheet]:
    yield transcripts.messages_sheet(snapshot, conduct)
    yield from rating_sheets(snapshot, conduct)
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
    return "".join(f"# {notice}\n" for notice in notices(snapshot))

"""Every file of an export but its manifest."""

from collections.abc import Iterator
from dataclasses import replace

from study.analysis.results import results_of
from study.protocol.load import protocol_toml
from study.reports.export import transcripts
from study.reports.export.codebook import codebook, labelled
from study.reports.export.manifest import version_file
from study.reports.export.participants import assignments_sheet, participants_sheet
from study.reports.export.ratings import rating_sheets
from study.reports.preregistration import markdown
from study.reports.privacy import masked
from study.reports.report import report_files
from study.reports.result_sheets import result_sheets
from study.reports.snapshot import Conduct, Snapshot
from study.reports.spreadsheets import Sheet, csv_text

ANALYSIS_PLAN = "analysis-plan.json"


def contents(snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """Yield each file's name and text."""
    snapshot = _with_reasons_masked(snapshot)
    results = results_of(snapshot.design, snapshot.columns, snapshot.participants)
    sheets = [participants_sheet(snapshot)]
    sheets += [labelled(sheet, snapshot.labels) for sheet in result_sheets(snapshot, results)]
    if snapshot.panel:
        sheets.append(transcripts.panel_sheet(snapshot))
    if conduct := snapshot.conduct:
        sheets += _record_sheets(snapshot, conduct)
        yield from _record_files(snapshot, conduct)
    for sheet in (*sheets, codebook(sheets)):
        yield sheet.file, csv_text([column.name for column in sheet.columns], sheet.rows)
    yield ANALYSIS_PLAN, f"{snapshot.design.model_dump_json(indent=1)}\n"
    yield from report_files(snapshot, results).items()


def _record_sheets(snapshot: Snapshot, conduct: Conduct) -> Iterator[Sheet]:
    yield transcripts.messages_sheet(snapshot, conduct)
    yield from rating_sheets(snapshot, conduct)
    # While people can still enter, a block's assignments would foretell its next ones.
    if conduct.seed:
        yield assignments_sheet(snapshot, conduct)


def _record_files(snapshot: Snapshot, conduct: Conduct) -> Iterator[tuple[str, str]]:
    yield "transcripts.jsonl", transcripts.json_lines(conduct.transcripts)
    if conduct.episodes:
        yield "panel-transcripts.jsonl", transcripts.json_lines(transcripts.of_panel(conduct))

    label = "# From a rehearsal: every participant was simulated.\n" * snapshot.simulated
    label += "# From a pilot, which is no part of the main study.\n" * snapshot.pilot
    yield "protocol.toml", label + protocol_toml(conduct.registration.plan.protocol)
    for number, text in enumerate(conduct.versions):
        yield version_file(number), text
    if conduct.registration.sha256:
        yield "preregistration.md", markdown(conduct.registration)


def _with_reasons_masked(snapshot: Snapshot) -> Snapshot:
    """A researcher may well explain an amendment by quoting a participant's id or address."""
    if (conduct := snapshot.conduct) is None:
        return snapshot
    amendments = tuple(
        replace(one, author=masked(one.author), reason=masked(one.reason))
        for one in conduct.registration.amendments
    )
    registration = replace(conduct.registration, amendments=amendments)
    return replace(snapshot, conduct=replace(conduct, registration=registration))

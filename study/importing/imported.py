"""A study from elsewhere as a snapshot, with notes on how its tables were read."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from study.common.errors import UserError
from study.common.formatting import counted
from study.dialogue.model import storable
from study.dialogue.privacy import masked
from study.export import zipped_export
from study.importing.layout import Layout
from study.importing.panel import MAX_EPISODES, PANEL_REQUIRED, Episodes, read_episodes
from study.importing.people import MAX_PARTICIPANTS, People, read_people
from study.importing.reading.grids import OptionNeeded, TableFile
from study.importing.reading.numbers import DecimalMark
from study.importing.table_reader import Records
from study.protocol.analysis_spec import AnalysisSpec, Variable
from study.reports.snapshot import NOT_PREREGISTERED, Row, Snapshot, Source

NOTES_FILE = "import-notes.txt"


@dataclass(frozen=True)
class Imported:
    snapshot: Snapshot
    # What was read, assumed and ignored.
    notes: list[str]

    @property
    def own_files(self) -> list[tuple[str, str]]:
        return [(NOTES_FILE, "".join(f"{note}\n" for note in self.notes))]


def read_study(
    table: TableFile,
    layout: Layout,
    *,
    panel: TableFile | None = None,
    sheet: str | None = None,
    decimal: DecimalMark | None = None,
) -> Imported:
    records = Records(
        table,
        required=layout.required,
        measured=layout.measured,
        named_by=layout.columns.participant,
        arms=layout.design.arms,
        limit=MAX_PARTICIPANTS,
        sheet=sheet,
        decimal=decimal,
    )
    people = read_people(records, layout)
    played = _panel_records(panel, layout, decimal) if panel else None
    episodes = read_episodes(played, layout, people) if played else None
    snapshot = Snapshot(
        design=_design(layout, people, episodes),
        taken_at=datetime.now(UTC).isoformat(timespec="milliseconds"),
        columns=people.columns,
        participants=people.rows,
        panel=episodes.rows if episodes else [],
        simulated=people.simulated,
        pilot=people.pilot,
        exploratory_because=NOT_PREREGISTERED,
        source=Source(_public_name(table), _sha256(table), _sha256(panel) if panel else None),
    )
    notes = [*_people_notes(snapshot, _public_name(table)), *records.closing_notes()]
    if panel and played:
        notes += [*_panel_notes(snapshot, _public_name(panel)), *played.closing_notes()]
    return Imported(snapshot, notes)


def zipped_import(
    table: TableFile, layout: Layout, *, sheet: str | None, decimal: DecimalMark | None
) -> bytes:
    imported = read_study(table, layout, sheet=sheet, decimal=decimal)
    return zipped_export(imported.snapshot, imported.own_files)


def _panel_records(panel: TableFile, layout: Layout, decimal: DecimalMark | None) -> Records:
    try:
        return Records(
            panel,
            required=PANEL_REQUIRED,
            measured=["simulator"],
            named_by="simulator",
            arms=layout.design.arms,
            limit=MAX_EPISODES,
            sheet=None,
            decimal=decimal,
        )
    except OptionNeeded as error:
        raise UserError(f"{error.cause} Save the panel's sheet as a file of its own.") from None


def _design(layout: Layout, people: People, episodes: Episodes | None) -> AnalysisSpec:
    """Add what only the tables can say."""

    def completed(outcome: Variable) -> Variable:
        rows = [*people.rows, *(episodes.rows if episodes else [])]
        only_ends = {row.get(outcome.name) for row in rows} <= {0, 1, None}
        # A full protocol's task knows whether it is binary.
        looks_binary = (
            not layout.full and (outcome.minimum, outcome.maximum) == (0, 1) and only_ends
        )
        objective = outcome.name in episodes.outcomes if episodes else outcome.objective
        return outcome.model_copy(
            update={"binary": outcome.binary or looks_binary, "objective": objective}
        )

    return people.design.model_copy(
        update={
            "outcomes": tuple(map(completed, people.design.outcomes)),
            "simulators": layout.design.simulators if episodes else (),
        }
    )


def _public_name(file: TableFile) -> str:
    return masked(storable(Path(file.name).name))


def _sha256(file: TableFile) -> str:
    return hashlib.sha256(file.content).hexdigest()


def _people_notes(snapshot: Snapshot, name: str) -> Iterator[str]:
    """Say what was read, so that a misread table is seen before its report is believed."""
    design, rows = snapshot.design, snapshot.participants
    who = "pilot participant" if snapshot.pilot else "participant"
    if snapshot.simulated:
        who = f"simulated {who}"
    yield f"Read {counted(len(rows), who)} from {name}."
    if snapshot.simulated:
        yield "These are simulated data, and no result about people."
    yield _by_arm(design, rows)
    if scenarios := {row["scenario"] for row in rows} - {None}:
        yield f"Scenarios: {len(scenarios)}."
    for outcome in design.outcomes:
        kind = " (binary)" if outcome.binary else ""
        yield f"Outcome {outcome.name}{kind}: {_values(rows, outcome.name)}."
    for trait in design.covariates:
        yield f"Covariate {trait.label!r}: {_values(rows, trait.name)}."
    if design.exclusions:
        yield f"Broke an exclusion rule: {sum(bool(row['broken_rules']) for row in rows):,}."


def _panel_notes(snapshot: Snapshot, name: str) -> Iterator[str]:
    design, rows = snapshot.design, snapshot.panel
    simulators = counted(len({row["simulator"] for row in rows}), "simulator")
    yield f"Read {counted(len(rows), 'simulated episode')} of {simulators} from {name}."
    yield _by_arm(design, rows)
    for outcome in design.outcomes:
        if outcome.objective:
            yield f"Outcome {outcome.name}: {_values(rows, outcome.name)}."


def _by_arm(design: AnalysisSpec, rows: Sequence[Row]) -> str:
    sizes = Counter(row["arm"] for row in rows)
    return f"By arm: {', '.join(f'{sizes[arm]:,} in {arm!r}' for arm in design.arms)}."


def _values(rows: Sequence[Row], column: str) -> str:
    values = [row[column] for row in rows if row[column] is not None]
    if not values:
        return "no values"
    missing = f"{len(rows) - len(values):,} missing" if len(values) < len(rows) else "none missing"
    if isinstance(values[0], str):
        return f"{counted(len(values), 'label')}, {len(set(values))} distinct, {missing}"
    return f"{counted(len(values), 'number')} from {min(values):g} to {max(values):g}, {missing}"

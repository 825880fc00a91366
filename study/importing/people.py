"""From a table with a row for each participant to the rows of participants.csv."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from math import inf

from study.importing.layout import Layout, Quantity
from study.importing.reading.grids import as_text, label_key
from study.importing.reading.numbers import first_non_number, is_number, truth_value, without_labels
from study.importing.reading.rows import name_lines
from study.importing.table_reader import Categories, Records, read_categories
from study.protocol.analysis_spec import AnalysisSpec, Trait
from study.protocol.columns import IDENTITY_COLUMNS
from study.protocol.participant_rows import inclusion
from study.reports.snapshot import Row

MAX_PARTICIPANTS = 100_000
# The regression has a column for each scenario and category.
MAX_SCENARIOS = 200
MAX_CATEGORIES = 50

RULE_COLUMNS = ("per_protocol", "broken_rules")
_WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class People:
    # Now with the traits and scales that the table has.
    design: AnalysisSpec
    columns: list[str]
    rows: list[Row]
    scenarios: Categories
    simulated: bool
    pilot: bool
    from_export: bool


def read_people(records: Records, layout: Layout) -> People:
    from_export = all(map(records.has, (*IDENTITY_COLUMNS, *RULE_COLUMNS)))
    others = {*layout.required, layout.columns.scenario} - {layout.columns.participant}
    records.require_one_row_each(layout.columns.participant, others=others)
    scenarios = _scenarios(records, layout)
    marks = [_label_of_all(records, one, "simulated") for one in records.simulated_columns]
    labels = {"simulated": any(marks), "pilot": _label_of_all(records, "pilot", "pilot")}
    statuses = _statuses(records) if from_export else {}
    outcomes = {name: records.outcome(name, origin) for name, origin in layout.outcomes.items()}
    # A rule is there to catch extreme values, so none of them is taken for a code.
    signals: dict[str, dict[int, float]] = {
        rule.signal: records.numbers(Quantity(rule.signal, -inf, inf)) for rule in layout.rules
    }
    design, answers = _answers(records, layout)
    if layout.full and not from_export:
        records.notes.append(
            "Took each outcome's column as final, as in an export: nothing was reversed, averaged "
            "or cut at a threshold. A short protocol can do that."
        )

    rows = []
    for number, line in enumerate(records.lines, start=1):
        row: Row = {
            "participant": f"row-{number}",
            "arm": records.arms[line],
            "scenario": scenarios.by_line.get(line),
            **labels,
        }
        if statuses.get(line) == _WITHDRAWN:
            row |= {"status": _WITHDRAWN, "exclusion_reason": "withdrew"}
            rows.append(row | {"included": False, "per_protocol": False})
            continue
        own = [values.get(line) for values in outcomes.values()]
        measured = any(value is not None for value in own)
        row["status"] = statuses.get(line, "completed" if measured else "dropout")
        own_signals = {name: values.get(line) for name, values in signals.items()}
        row |= inclusion(design.analysis, layout.rules, own, signals=own_signals)
        rows.append(row | {name: values.get(line) for name, values in (outcomes | answers).items()})

    _note_overruled_exclusions(records, rows)
    columns = [*IDENTITY_COLUMNS, *outcomes, *RULE_COLUMNS, *answers]
    rows = [dict.fromkeys(columns) | row for row in rows]
    return People(design, columns, rows, scenarios, from_export=from_export, **labels)


def _scenarios(records: Records, layout: Layout) -> Categories:
    column = layout.columns.scenario
    remedy = 'Group or rename them, or do without scenarios: put `scenario = ""` under [columns].'
    scenarios = read_categories(
        records, column, known=layout.labels, limit=MAX_SCENARIOS, remedy=remedy
    )
    lacking = [line for line in records.lines if line not in scenarios.by_line]
    if column and not records.has(column):
        records.notes.append(
            "No scenario column (see `columns.scenario`), so none is adjusted for."
        )
    elif lacking and scenarios.by_line:
        records.notes.append(f"No scenario on {name_lines(lacking)}, which count as one more.")
    return scenarios


def _label_of_all(records: Records, column: str, label: str) -> bool:
    flags = records.flags(column)
    marked = [line for line, flag in flags.items() if flag]
    if marked and (other := next((one for one in records.lines if not flags.get(one)), None)):
        raise records.fault(
            column,
            marked[:1],
            f"this row is marked as {label}, and line {other} is not. One report can't mix the "
            "two, so delete the rows of one kind.",
        )
    return bool(marked)


def _statuses(records: Records) -> dict[int, str]:
    statuses = {line: label_key(text) for line, text in records.texts("status").items()}
    for line, status in statuses.items():
        if not re.fullmatch(r"[a-z_]{1,20}", status):
            raise records.fault(
                "status", [line], "no export has such a status. Restore it, or empty the cell."
            )
    return statuses


def _answers(
    records: Records, layout: Layout
) -> tuple[AnalysisSpec, dict[str, Mapping[int, float | str]]]:
    """Return the traits and items. Of a full protocol's, only covariates must be in the table."""
    answers: dict[str, Mapping[int, float | str]] = {}
    traits, scales = [], []
    for trait in layout.design.traits:
        if records.has(layout.traits[trait.name]):
            found, answers[trait.name] = _trait(records, layout, trait)
            traits.append(found)
    for scale in layout.design.scales:
        if all(records.has(layout.items[item].column) for item in scale.items):
            answers |= {item: records.numbers(layout.items[item]) for item in scale.items}
            scales.append(scale)
    update = {"traits": tuple(traits), "scales": tuple(scales)}
    return layout.design.model_copy(update=update), answers


def _trait(
    records: Records, layout: Layout, trait: Trait
) -> tuple[Trait, Mapping[int, float | str]]:
    column = layout.traits[trait.name]
    if trait.numeric if layout.full else _holds_numbers(records, column):
        return trait, records.numbers(Quantity(column))
    remedy = "Group the values into a few categories, or remove the covariate."
    limit = MAX_CATEGORIES + len(layout.labels)
    found = read_categories(records, column, known=layout.labels, limit=limit, remedy=remedy)
    if not layout.full and len(found.by_key) == len(found.by_line) > 2:
        cause = f"each of the {len(found.by_line)} rows from here on has a category of its own"
        raise records.fault(column, [min(found.by_line)], f"{cause}. {remedy}")
    return trait.model_copy(update={"numeric": False}), found.by_line


def _holds_numbers(records: Records, column: str) -> bool:
    cells = records.values(column)
    # With a label on every value, as in "2 - Married", the numbers are only codes.
    if any(map(is_number, cells.values())):
        cells, _ = without_labels(cells)
    if 2 * sum(map(is_number, cells.values())) < len(cells):
        return False
    # One "prefer not to say" must not turn every age into a category.
    if (line := first_non_number(cells)) is not None:
        raise records.fault(
            column,
            [line],
            f"{as_text(cells[line])[:60]!r} is not a number, though most of the column is. Write "
            "a number or empty the cell, or else name every category in words.",
        )
    return True


def _note_overruled_exclusions(records: Records, rows: list[Row]) -> None:
    stated = records.texts("included")
    overruled = [
        line
        for line, row in zip(records.lines, rows, strict=True)
        if row["included"] and truth_value(stated.get(line, "")) == 0
    ]
    if overruled:
        records.notes.append(
            f"Kept {name_lines(overruled)}, though 'included' is false there. An exclusion rule "
            "can leave them out of the per-protocol analysis."
        )

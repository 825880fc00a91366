"""One outcome's values by arm, with an account of every row that was left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from study.common.errors import UserError, suggest
from study.importing.reading.grids import Row, as_text, label_key, look_alikes, open_table
from study.importing.reading.numbers import (
    BINARY_TESTS,
    DecimalMark,
    is_missing,
    read_numbers,
    refuse_missing_codes,
    truth_value,
    without_labels,
)
from study.importing.reading.participant_ids import id_columns, require_one_row_each
from study.importing.reading.rows import (
    FOOTER,
    count_simulated,
    file_notices,
    name_lines,
    sort_rows,
)
from study.importing.reading.tables import Table, find_table


@dataclass(frozen=True)
class Outcomes:
    """`control` is spelled as in the file, and `by_arm` is in alphabetical order."""

    control: str
    by_arm: dict[str, list[float]]
    notices: list[str]


def read_outcomes(
    path: Path,
    *,
    arm: str,
    outcome: str,
    control: str,
    binary: bool = False,
    decimal: DecimalMark | None = None,
    sheet: str | None = None,
) -> Outcomes:
    table = find_table(open_table(path), columns=[arm, outcome], sheet=sheet)
    arm_at, outcome_at = table.column(arm), table.column(outcome)
    if arm_at == outcome_at:
        raise UserError(f"--arm and --outcome both name {arm!r}. Give two different columns.")

    # As arms, rows that are no participant's would enlarge the Holm family.
    rows, set_aside = sort_rows(
        table, arm_at=arm_at, value_at=outcome_at, arm_keys={label_key(control)}
    )
    left_out: defaultdict[str, list[int]] = defaultdict(list)
    for row, reason in set_aside:
        footer = f"{as_text(row.cell(arm_at))!r} looks like a footer"
        left_out[footer if reason == FOOTER else reason].append(row.line)
    cells = {}
    for row in rows:
        cell = row.cell(outcome_at)
        if not is_missing(cell):
            cells[row.line] = cell
        elif marker := as_text(cell):
            left_out[f"the outcome is {marker!r}"].append(row.line)
        else:
            left_out["no outcome"].append(row.line)
    left_out_notices = [f"Left out {name_lines(lines)}: {why}." for why, lines in left_out.items()]
    if not cells:
        raise UserError(
            f"No row of {path} has a value under both {arm!r} and {outcome!r}. Check the columns. "
            "If they hold formulas, save the file from a spreadsheet program first."
            + "".join(f"\n{notice}" for notice in left_out_notices)
        )
    used = [row for row in rows if row.line in cells]
    ids = id_columns(table, arm_at=arm_at, named=None, others={outcome_at})
    id_notices = require_one_row_each(table, used, ids, arm_at=arm_at, source=str(path))

    cells, label_notices = without_labels(cells)
    numbers, number_notices = read_numbers(
        cells, decimal=decimal, comma_separated=table.grid.separator == ","
    )
    refuse_missing_codes(cells, numbers)
    for line, number in numbers.items():
        if binary and number not in (0, 1):
            raise UserError(
                f"Line {line}: {BINARY_TESTS} test needs 0 or 1 (or yes or no), but the outcome is "
                f"{as_text(cells[line])!r}. Recode the column, or choose another --test."
            )

    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    values: defaultdict[str, list[float]] = defaultdict(list)
    for row in rows:
        spelling = as_text(row.cell(arm_at))
        spellings[label_key(spelling)][spelling] += 1
        if row.line in numbers:
            values[label_key(spelling)].append(numbers[row.line])
    names = {key: spellings[key].most_common(1)[0][0] for key in sorted(spellings)}
    _check_arms(table, names, column=arm, control=control)

    return Outcomes(
        control=names[label_key(control)],
        by_arm={name: values[key] for key, name in names.items()},
        notices=[
            *_table_notices(table, used),
            *left_out_notices,
            *id_notices,
            *label_notices,
            *number_notices,
            *_spelling_notices(spellings, list(names.values())),
        ],
    )


def _check_arms(table: Table, names: dict[str, str], *, column: str, control: str) -> None:
    if label_key(control) not in names:
        remedy = f"{suggest(control, names.values())} {table.grid.encoding_notice}".strip()
        raise UserError(f"Column {column!r} has no arm {control!r}. {remedy}")
    if len(names) == 1:
        raise UserError(
            f"Column {column!r} holds only the control, {control!r}. A contrast needs a second "
            "arm: check --arm."
        )


def _table_notices(table: Table, used: list[Row]) -> Iterator[str]:
    if simulated := count_simulated(table, used):
        yield (
            f"Simulated data: {simulated} of the {len(used)} rows used are marked as simulated, "
            "so this is not a result about people."
        )
    flags = table.columns("included")
    if excluded := sum(any(truth_value(row.cell(at)) == 0 for at in flags) for row in used):
        yield (
            f"Column 'included' is false in {excluded} of the {len(used)} rows used. "
            "Delete those rows to leave them out."
        )
    yield from file_notices(table, used)


def _spelling_notices(spellings: dict[str, Counter[str]], names: list[str]) -> Iterator[str]:
    for variants in spellings.values():
        if len(variants) > 1:
            yield f"Took {' and '.join(map(repr, variants))} as one arm."
    for group in look_alikes(names):
        yield (
            f"Took {' and '.join(map(repr, group))} as different arms. "
            "If they are one, spell them alike."
        )

"""One outcome's values by arm, with an account of every row that was left out."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from study.analysis.reading.grids import Row, as_text
from study.analysis.reading.labels import label_key, letters_and_digits
from study.analysis.reading.numbers import DecimalMark, is_missing, read_numbers, truth_value
from study.analysis.reading.tables import Table, find_table
from study.errors import UserError, suggest

_SUMMARY_LABELS = {"total", "totals", "grandtotal", "sum", "mean", "average", "median", "sd"}
_MAX_LINES_LISTED = 50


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
    table = find_table(path, columns=[arm, outcome], expected_words=[control], sheet=sheet)
    arm_at, outcome_at = table.column(arm), table.column(outcome)
    if arm_at == outcome_at:
        raise UserError(f"--arm and --outcome both name {arm!r}. Give two different columns.")

    rows, left_out = _participant_rows(table, arm_at, outcome_at, control)
    cells = {}
    for row in rows:
        cell = row.cell(outcome_at)
        if not is_missing(cell):
            cells[row.line] = cell
        elif marker := as_text(cell):
            left_out[f"the outcome is {marker!r}"].append(row.line)
        else:
            left_out["no outcome"].append(row.line)
    if not cells:
        raise UserError(
            f"No row of {path} has a value under both {arm!r} and {outcome!r}. Check the columns. "
            "If they hold formulas, save the file from a spreadsheet program first."
        )

    numbers, number_notices = read_numbers(
        cells, decimal=decimal, comma_separated=table.grid.separator == ","
    )
    for line, number in numbers.items():
        if binary and number not in (0, 1):
            raise UserError(
                f"Line {line}: Fisher's test needs 0 or 1 (or yes or no), but the outcome is "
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
    _check_arms(names, column=arm, control=control)

    return Outcomes(
        control=names[label_key(control)],
        by_arm={name: values[key] for key, name in names.items()},
        notices=[
            *_file_notices(table, [row for row in rows if row.line in numbers]),
            *(f"Left out {_lines(lines)}: {reason}." for reason, lines in left_out.items()),
            *number_notices,
            *_spelling_notices(spellings, list(names.values())),
        ],
    )


def _participant_rows(
    table: Table, arm_at: int, outcome_at: int, control: str
) -> tuple[list[Row], defaultdict[str, list[int]]]:
    """Set aside rows that are no participant's: as arms, they would enlarge the Holm family."""

    def arm_of(row: Row) -> str:
        return label_key(as_text(row.cell(arm_at)))

    def repeats_header(row: Row) -> bool:
        return all(
            label_key(as_text(row.cell(at))) == label_key(as_text(table.header.cell(at)))
            for at in (arm_at, outcome_at)
        )

    rows: list[Row] = []
    left_out: defaultdict[str, list[int]] = defaultdict(list)
    for row in table.rows:
        if not arm_of(row):
            left_out["no arm"].append(row.line)
        elif repeats_header(row):
            left_out["a repeat of the header"].append(row.line)
        else:
            rows.append(row)

    sizes = Counter(map(arm_of, rows))
    while rows and sizes[arm_of(last := rows[-1])] == 1 and arm_of(last) != label_key(control):
        is_summary = letters_and_digits(arm_of(last)) in _SUMMARY_LABELS
        others = last.cells[:arm_at] + last.cells[arm_at + 1 :]
        # With just two columns, "name," is how an arm without an outcome looks.
        is_remark = len(others) != 1 and not any(map(as_text, others))
        if not (is_summary or is_remark):
            break
        left_out[f"{as_text(last.cell(arm_at))!r} looks like a footer"].append(rows.pop().line)
    return rows, left_out


def _check_arms(names: dict[str, str], *, column: str, control: str) -> None:
    if label_key(control) not in names:
        raise UserError(
            f"Column {column!r} has no arm {control!r}. {suggest(control, names.values())}"
        )
    if len(names) == 1:
        raise UserError(
            f"Column {column!r} holds only the control, {control!r}. A contrast needs a second "
            "arm: check --arm."
        )


def _file_notices(table: Table, used: list[Row]) -> Iterator[str]:
    def count(column: str, truth: bool) -> int:
        columns = table.columns(column)
        return sum(any(truth_value(row.cell(at)) == truth for at in columns) for row in used)

    if simulated := count("simulated", True):
        yield (
            f"Simulated data: {simulated} of the {len(used)} rows used are marked as simulated, "
            "so this is not a result about people."
        )
    if excluded := count("included", False):
        yield (
            f"Column 'included' is false in {excluded} of the {len(used)} rows used. "
            "Delete those rows to leave them out."
        )
    if encoding := table.grid.guessed_encoding:
        yield f"Read the file as {encoding}. If names look wrong, save it as 'CSV UTF-8'."
    width = len(table.header.cells)
    if table.grid.separator and (short := [row.line for row in used if len(row.cells) < width]):
        yield f"Fewer fields than the header on {_lines(short)}. Check that none has shifted."


def _spelling_notices(spellings: dict[str, Counter[str]], names: list[str]) -> Iterator[str]:
    for variants in spellings.values():
        if len(variants) > 1:
            yield f"Took {' and '.join(map(repr, variants))} as one arm."
    # Punctuation can matter (gpt-4.1, gpt-41), so these are pointed out and never merged.
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        alike[letters_and_digits(name)].append(name)
    for group in alike.values():
        if len(group) > 1:
            yield (
                f"Took {' and '.join(map(repr, group))} as different arms. "
                "If they are one, spell them alike."
            )


def _lines(lines: Sequence[int]) -> str:
    listed = ", ".join(map(str, lines[:_MAX_LINES_LISTED]))
    if len(lines) > _MAX_LINES_LISTED:
        listed += f" and {len(lines) - _MAX_LINES_LISTED} more"
    return f"line {listed}" if len(lines) == 1 else f"lines {listed}"

"""Tells a table's records from its other rows, and words what the reader should check."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from study.importing.reading.grids import Row, as_text
from study.importing.reading.labels import label_key, letters_and_digits
from study.importing.reading.platforms import rows_of_nobody
from study.importing.reading.tables import Table

NO_ARM, REPEATED_HEADER, FOOTER = "no arm", "a repeat of the header", "a total or a remark"

_SUMMARY_LABELS = {"total", "totals", "grandtotal", "sum", "mean", "average", "median", "sd"}
_MAX_LINES_LISTED = 50


def sort_rows(
    table: Table, *, arm_at: int, value_at: int, arm_keys: Container[str]
) -> tuple[list[Row], list[tuple[Row, str]]]:
    """Return the records, and each other row with its reason. No known arm is a footer."""

    def arm_of(row: Row) -> str:
        return label_key(as_text(row.cell(arm_at)))

    def repeats_header(row: Row) -> bool:
        return all(
            label_key(as_text(row.cell(at))) == label_key(as_text(table.header.cell(at)))
            for at in (arm_at, value_at)
        )

    nobodys = rows_of_nobody(table)
    rows: list[Row] = []
    set_aside: list[tuple[Row, str]] = []
    for row in table.rows:
        if row.line in nobodys:
            set_aside.append((row, nobodys[row.line]))
        elif not arm_of(row):
            set_aside.append((row, NO_ARM))
        elif repeats_header(row):
            set_aside.append((row, REPEATED_HEADER))
        else:
            rows.append(row)

    sizes = Counter(map(arm_of, rows))
    while rows and sizes[arm_of(last := rows[-1])] == 1 and arm_of(last) not in arm_keys:
        others = last.cells[:arm_at] + last.cells[arm_at + 1 :]
        # With just two columns, "name," is how an arm without an outcome looks.
        is_remark = len(others) != 1 and not any(map(as_text, others))
        if not (is_summary(arm_of(last)) or is_remark):
            break
        set_aside.append((rows.pop(), FOOTER))
    return rows, set_aside


def is_summary(label: str) -> bool:
    return letters_and_digits(label_key(label)) in _SUMMARY_LABELS


def file_notices(table: Table, used: Sequence[Row]) -> Iterator[str]:
    if notice := table.grid.encoding_notice:
        yield notice
    width = len(table.header.cells)
    if table.grid.separator and (short := [row.line for row in used if len(row.cells) < width]):
        yield f"Fewer fields than the header on {name_lines(short)}. Check that none has shifted."


def name_lines(lines: Sequence[int]) -> str:
    listed = ", ".join(map(str, lines[:_MAX_LINES_LISTED]))
    if len(lines) > _MAX_LINES_LISTED:
        listed += f" and {len(lines) - _MAX_LINES_LISTED} more"
    return f"line {listed}" if len(lines) == 1 else f"lines {listed}"

"""Tells a table's records from its other rows: totals, and what Qualtrics and oTree add."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence

from study.importing.reading.grids import Row, as_text, label_key, letters_and_digits
from study.importing.reading.numbers import truth_value
from study.importing.reading.tables import Table

NO_ARM, REPEATED_HEADER, FOOTER = "no arm", "a repeat of the header", "a total or a remark"

_SUMMARY_LABELS = {"total", "totals", "grandtotal", "sum", "mean", "average", "median", "sd"}
_MAX_LINES_LISTED = 50

_HEADINGS = "a further row of headings"
_PREVIEW, _SPAM = "a preview or a test in Qualtrics", "spam, according to Qualtrics"
_SYNTHETIC = "a synthetic response in Qualtrics"

# Qualtrics' own columns, each with the heading that it has in the second row.
_QUALTRICS_HEADINGS = {
    "ResponseId": "Response ID",
    "Status": "Response Type",
    "DistributionChannel": "Distribution Channel",
    "StartDate": "Start Date",
    "RecordedDate": "Recorded Date",
}
# Its types of response, by their codes in a numeric export. Other types are real responses.
_QUALTRICS_STATUSES = {
    "1": ("survey preview", _PREVIEW),
    "2": ("survey test", _PREVIEW),
    "8": ("spam", _SPAM),
    "9": ("survey preview spam", _PREVIEW),
    "12": ("imported spam", _SPAM),
    "17": ("offline survey preview", _PREVIEW),
    "40": ("ex spam", _SPAM),
    "256": ("synthetic", _SYNTHETIC),
}
_QUALTRICS_CHANNELS = {"preview": _PREVIEW, "test": _PREVIEW}
_SIMULATED_COLUMNS = ("simulated", "participant._is_bot")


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


def rows_of_nobody(table: Table) -> dict[int, str]:
    """Return the reason why each such line is not a person's response."""
    reasons = dict.fromkeys(_heading_lines(table), _HEADINGS)
    channels = _named(table, "DistributionChannel")
    ids = (row.cell(at) for at in _named(table, "ResponseId") for row in table.rows)
    # In anyone else's table, a Status of 1 may mean "completed".
    is_qualtrics = reasons or channels or any(as_text(one).startswith("R_") for one in ids)
    statuses = dict(_QUALTRICS_STATUSES.values())
    if is_qualtrics:
        statuses |= {code: reason for code, (_, reason) in _QUALTRICS_STATUSES.items()}
    else:
        statuses = {label: reason for label, reason in statuses.items() if reason == _PREVIEW}
    # An embedded field may be called "status" too, and Qualtrics' own column comes first.
    marks = [(at, statuses) for at in _named(table, "Status", "Response Type")[:1]]
    for at, known in [*marks, *((at, _QUALTRICS_CHANNELS) for at in channels)]:
        for row in table.rows:
            if reason := known.get(label_key(as_text(row.cell(at)))):
                reasons.setdefault(row.line, reason)
    return reasons


def simulated_columns(table: Table) -> list[str]:
    """Return the names of the columns that are true for a simulator's or a bot's row."""
    return [as_text(table.header.cell(at)) for at in _named(table, *_SIMULATED_COLUMNS)]


def count_simulated(table: Table, rows: Iterable[Row]) -> int:
    columns = _named(table, *_SIMULATED_COLUMNS)
    return sum(any(truth_value(row.cell(at)) for at in columns) for row in rows)


def _heading_lines(table: Table) -> Iterable[int]:
    """A CSV file has the questions' texts and then their ids. A workbook has only the texts."""
    headings = [
        (at, heading) for name, heading in _QUALTRICS_HEADINGS.items() for at in _named(table, name)
    ]
    for above, row in zip([table.header, *table.rows], table.rows, strict=False):
        if as_text(row.cell(0)).startswith('{"ImportId"'):
            yield from (one.line for one in (above, row) if one is not table.header)
        elif any(row.cell(at) == heading for at, heading in headings):
            yield row.line


def _named(table: Table, *names: str) -> list[int]:
    """R and Stata change the punctuation of a column's name."""
    wanted = set(map(letters_and_digits, names))
    header = map(as_text, table.header.cells)
    return [at for at, name in enumerate(header) if letters_and_digits(name) in wanted]

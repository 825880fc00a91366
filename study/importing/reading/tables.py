"""Finds the table in a file. The right sheet, separator and header are those with our columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from study.common.errors import UserError, suggest
from study.importing.reading.grids import (
    Grid,
    OptionNeeded,
    QuotingError,
    Row,
    TableFile,
    as_text,
    label_key,
    read_grids,
    tidy,
)

_MAX_ROWS_ABOVE_HEADER = 100


class MissingColumn(UserError):
    def __init__(self, message: str, header_line: int) -> None:
        super().__init__(message)
        self.header_line = header_line


@dataclass(frozen=True)
class Table:
    grid: Grid
    header: Row
    rows: list[Row]

    def columns(self, name: str) -> list[int]:
        """Return the positions of the columns so named. An exact spelling beats any other."""
        names = [as_text(cell) for cell in self.header.cells]
        exact = [at for at, own in enumerate(names) if own == tidy(name)]
        return exact or [at for at, own in enumerate(names) if label_key(own) == label_key(name)]

    def column(self, name: str) -> int:
        first, *others = self.columns(name)
        if others:
            raise UserError(
                f"Line {self.header.line} names more than one column {name!r}. Rename all but one."
            )
        return first


def find_table(file: TableFile, *, columns: Sequence[str], sheet: str | None = None) -> Table:
    grids = read_grids(file)
    if sheet is not None:
        grids = _named_sheet(file.name, grids, sheet)

    found: list[tuple[Grid, Row]] = []
    passed_over: list[Row] = []
    quoting_errors: list[QuotingError] = []
    for grid in grids:
        try:
            header = _read_to_header(grid, columns, passed_over)
        except QuotingError as error:
            quoting_errors.append(error)
            continue
        if header:
            found.append((grid, header))
            if grid.separator:
                break

    if not found:
        if len(quoting_errors) == len(grids) > 0:
            raise quoting_errors[0]
        raise _missing_column(file.name, columns, passed_over, grids)
    if len(found) > 1:
        sheets = ", ".join(repr(grid.sheet) for grid, _ in found)
        raise OptionNeeded(
            "sheet", f"Several sheets have these columns: {sheets}.", "Choose one with --sheet."
        )
    [(grid, header)] = found
    table = Table(grid, header, [*grid.rows, *grid.later_rows])
    _check_field_counts(table)
    return table


def _named_sheet(source: str, grids: list[Grid], name: str) -> list[Grid]:
    sheets = {grid.sheet: grid for grid in grids if grid.sheet is not None}
    if not sheets:
        raise OptionNeeded(
            "sheet", f"{source} is a text file, which has no sheets.", "Leave out --sheet."
        )
    if named := [grid for title, grid in sheets.items() if label_key(title) == label_key(name)]:
        return named
    raise UserError(f"{source} has no sheet {name!r}. {suggest(name, sheets)}")


def _read_to_header(grid: Grid, columns: Sequence[str], passed_over: list[Row]) -> Row | None:
    for row in islice(grid.rows, _MAX_ROWS_ABOVE_HEADER + 1):
        if not _lacking(row, columns):
            return row
        passed_over.append(row)
    return None


def _lacking(row: Row, columns: Sequence[str]) -> list[str]:
    names = {label_key(as_text(cell)) for cell in row.cells}
    return [column for column in columns if label_key(column) not in names]


def _missing_column(
    source: str, columns: Sequence[str], rows: list[Row], grids: list[Grid]
) -> UserError:
    if not rows:
        return UserError(f"{source} is empty. Export the table again.")

    def names(row: Row) -> list[str]:
        return [name for name in map(as_text, row.cells) if name]

    likely_header = min(rows, key=lambda row: (len(_lacking(row, columns)), -len(names(row))))
    if not all(name.isprintable() for name in names(likely_header)):
        return UserError(f"{source} does not look like a table. Give a CSV or xlsx file.")
    column = _lacking(likely_header, columns)[0]
    message = f"{source} has no column {column!r}. {suggest(column, names(likely_header))}"
    return MissingColumn(f"{message} {grids[0].encoding_notice}".strip(), likely_header.line)


def _check_field_counts(table: Table) -> None:
    """Refuse a row whose fields have shifted, as they do after an unquoted 1,5."""
    if table.grid.separator is None:
        return
    width = len(table.header.cells)
    # A separator at the end of every row shifts nothing.
    allowed = max(width, min((len(row.cells) for row in table.rows), default=0))
    for row in table.rows:
        if len(row.cells) > allowed or any(map(as_text, row.cells[width:])):
            raise UserError(
                f"Line {row.line} has {len(row.cells)} fields, but the header on line "
                f"{table.header.line} has {width}. Put quotation marks around any value that "
                f"contains {table.grid.separator!r}, or give each column a name."
            )

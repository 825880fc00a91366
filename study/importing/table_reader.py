"""A table's records, read column by column. Each refusal names its file, column and line."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean

from study.common.errors import UserError, suggest
from study.common.spreadsheets import unguarded
from study.dialogue.privacy import masked
from study.importing.quantities import Origin, Quantity
from study.importing.reading.grids import Cell, Row, TableFile, as_text
from study.importing.reading.labels import label_key, tidy
from study.importing.reading.numbers import (
    DecimalMark,
    first_non_number,
    is_missing,
    read_numbers,
    refuse_missing_codes,
    truth_value,
)
from study.importing.reading.options import OptionNeeded
from study.importing.reading.platforms import simulated_columns
from study.importing.reading.repeats import (
    IdColumns,
    id_columns,
    lines_without_id,
    require_one_row_each,
)
from study.importing.reading.rows import NO_ARM, file_notices, is_summary, name_lines, sort_rows
from study.importing.reading.scale_points import without_labels
from study.importing.reading.tables import MissingColumn, Table, find_table

_MAX_COLUMNS_LISTED = 50


class Records:
    """Columns come back as values by line, without the missing ones."""

    def __init__(
        self,
        file: TableFile,
        *,
        required: Sequence[str],
        measured: Sequence[str],
        named_by: str,
        arms: Sequence[str],
        limit: int,
        sheet: str | None,
        decimal: DecimalMark | None,
    ) -> None:
        """The first required column is the arm's. The second helps to tell records from others.

        So do `measured`, the required columns that hold data, and `named_by`, which may be absent.
        """
        self.name, self._decimal = file.name, decimal
        self._table = table = _table_in(file, required, sheet)
        self._read: set[int] = set()
        self._arm_at = table.column(required[0])
        self._rows, set_aside = sort_rows(
            table,
            arm_at=self._arm_at,
            value_at=table.column(required[1]),
            arm_keys=set(map(label_key, arms)),
        )
        if len(self._rows) > limit:
            raise UserError(
                f"{self.name} has {len(self._rows):,} rows, and the limit is {limit:,}. "
                "Check that it has no row for each message or rating."
            )
        self.lines = [row.line for row in self._rows]
        for row, reason in set_aside:
            if reason == NO_ARM:
                self._check_is_no_record(row, required[0], measured, named_by)
        self.notes = [*_left_out(set_aside), *file_notices(table, self._rows)]
        self.arms = self.names(required[0], arms, "an arm of the protocol")

    def has(self, column: str) -> bool:
        return bool(column and self._table.columns(column))

    @property
    def simulated_columns(self) -> list[str]:
        return simulated_columns(self._table)

    def require_one_row_each(self, column: str, *, others: Iterable[str]) -> None:
        """`column` holds people's ids, if the table has it. The `others` hold something else."""
        table = self._table
        named = table.column(column) if self.has(column) else None
        taken = {at for name in others for at in table.columns(name)}
        found = IdColumns([], [])
        if column:
            found = id_columns(table, arm_at=self._arm_at, named=named, others=taken)
        self._read.update(ids := found.taken)
        self.notes += require_one_row_each(
            table, self._rows, found, arm_at=self._arm_at, source=self.name
        )
        if unnamed := lines_without_id(self._rows, ids):
            where = f"on {name_lines(unnamed)}" if ids else "column (see `columns.participant`)"
            self.notes.append(f"No participant id {where}, so each row was taken for a new person.")

    def cells(self, column: str) -> dict[int, Cell]:
        self._read.add(at := self._table.column(column))
        return {row.line: row.cell(at) for row in self._rows if as_text(row.cell(at))}

    def values(self, column: str) -> dict[int, Cell]:
        """Like `cells`, but words such as NA are missing too."""
        return {line: cell for line, cell in self.cells(column).items() if not is_missing(cell)}

    def texts(self, column: str) -> dict[int, str]:
        cells = self.cells(column) if self.has(column) else {}
        return {line: unguarded(as_text(cell)) for line, cell in cells.items()}

    def names(self, column: str, known: Sequence[str], kind: str) -> dict[int, str]:
        """Return each record's name as `known` spells it. An exact spelling beats any other."""
        exact, loose = {tidy(one): one for one in known}, {label_key(one): one for one in known}
        cells, names = self.cells(column), {}
        for line in self.lines:
            text = as_text(cells.get(line, ""))
            bare = unguarded(text)
            found = exact.get(bare) or exact.get(text) or loose.get(label_key(bare))
            if found is None:
                misread = self._table.grid.encoding_notice
                raise self.fault(
                    column,
                    [line],
                    f"{text[:80]!r} is not {kind}. {suggest(text, known)} If it is right, add it "
                    f"to the protocol or delete its rows. {misread}".strip(),
                )
            names[line] = found
        return names

    def flags(self, column: str) -> dict[int, bool]:
        cells = self.values(column) if self.has(column) else {}
        for line, cell in cells.items():
            if truth_value(cell) is None:
                raise self.fault(
                    column,
                    [line],
                    f"{as_text(cell)[:60]!r} is not true or false. Correct it, or rename a column "
                    "that means something else.",
                )
        return {line: bool(truth_value(cell)) for line, cell in cells.items()}

    def numbers(self, quantity: Quantity) -> dict[int, float]:
        column = quantity.column
        cells, labels = without_labels(self.values(column))
        if (line := first_non_number(cells)) is not None:
            raise self.fault(
                column,
                [line],
                f"{as_text(cells[line])[:60]!r} is not a number. Write a plain number such as "
                "-1.5 (or yes or no in every row), or empty the cell if the value is missing.",
            )
        with self._naming(column):
            numbers, notices = read_numbers(
                cells, decimal=self._decimal, comma_separated=self._table.grid.separator == ","
            )
        self.notes += [f"In {column!r}: {notice}" for notice in (*labels, *notices)]
        if outside := [line for line in numbers if not quantity.allows(numbers[line])]:
            raise self.fault(
                column,
                outside,
                f"{as_text(cells[outside[0]])!r} is out of range, which is {quantity.range}. "
                "Empty the cell if it stands for a missing value, or correct the protocol's range.",
            )
        if quantity.minimum is None or quantity.maximum is None:
            with self._naming(column):
                refuse_missing_codes(cells, numbers)
        return numbers

    def outcome(self, name: str, origin: Origin) -> dict[int, float]:
        self._check_is_not_yet_cut(name, origin)
        columns = [(one, self.numbers(one)) for one in origin.quantities]
        means = {
            line: fmean([one.score(numbers[line]) for one, numbers in columns])
            for line in self.lines
            if all(line in numbers for _, numbers in columns)
        }
        if origin.at_least is not None:
            return {line: float(mean >= origin.at_least) for line, mean in means.items()}
        if origin.binary and (other := [line for line in means if means[line] not in (0, 1)]):
            raise self.fault(
                origin.quantities[0].column,
                other,
                f"the outcome is {means[other[0]]:.15g}, but a binary one, as Fisher's test needs, "
                "is 0 or 1 (or yes or no). Recode it, give it `at_least`, or use another test.",
            )
        return means

    def fault(self, column: str, lines: Sequence[int], message: str) -> UserError:
        """The message is about the first of the lines."""
        others = f" See also {name_lines(lines[1:])}." if lines[1:] else ""
        return UserError(f"{self.name}, column {column!r}. Line {lines[0]}: {message}{others}")

    def closing_notes(self) -> list[str]:
        """Return the notes so far, and the columns that nothing has read."""
        header = map(as_text, self._table.header.cells)
        unread = [
            repr(masked(name)[:60])
            for at, name in enumerate(header)
            if name and at not in self._read
        ]
        listed = ", ".join(unread[:_MAX_COLUMNS_LISTED])
        if len(unread) > _MAX_COLUMNS_LISTED:
            listed += f" and {len(unread) - _MAX_COLUMNS_LISTED} more"
        return [*dict.fromkeys(self.notes), *([f"Columns ignored: {listed}."] if unread else [])]

    def _check_is_no_record(
        self, row: Row, arm: str, measured: Sequence[str], named_by: str
    ) -> None:
        def cell(column: str) -> Cell:
            return row.cell(self._table.column(column)) if self.has(column) else ""

        is_named = not is_missing(cell(named_by)) and not is_summary(as_text(cell(named_by)))
        # Below the last record, a row of nobody's is a total. Above, it may be a merged cell.
        if not is_named and self.lines and row.line > self.lines[-1]:
            return
        if filled := next((one for one in measured if not is_missing(cell(one))), None):
            raise self.fault(
                arm,
                [row.line],
                f"there is no arm, though {filled!r} has a value. Fill in the arm on every row, "
                "or delete the row.",
            )

    def _check_is_not_yet_cut(self, name: str, origin: Origin) -> None:
        """Under the outcome's own name, 0 and 1 may be final, and a second cut would level them."""
        column, *others = (one.column for one in origin.quantities)
        if others or origin.at_least is None or 0 < origin.at_least <= 1:
            return
        if self._table.columns(column) != self._table.columns(name):
            return
        numbers = self.numbers(Quantity(column))
        if numbers and set(numbers.values()) <= {0, 1}:
            raise UserError(
                f"{self.name}, column {column!r}. It holds only 0 and 1, which could be the "
                f"finished outcome, or scores still to be cut at {origin.at_least:g}. Keep scores "
                f"under a name other than the outcome's, and give that as the outcome's `source`. "
                "Or, if every table is finished, remove `at_least`."
            )

    @contextmanager
    def _naming(self, column: str) -> Iterator[None]:
        place = f"{self.name}, column {column!r}."
        try:
            yield
        except OptionNeeded as error:
            raise OptionNeeded(error.option, f"{place} {error.cause}", error.remedy) from None
        except UserError as error:
            raise UserError(f"{place} {error}") from None


def _left_out(set_aside: Iterable[tuple[Row, str]]) -> Iterator[str]:
    lines = defaultdict(list)
    for row, reason in set_aside:
        lines[reason].append(row.line)
    for reason, own in lines.items():
        yield f"Left out {name_lines(sorted(own))}: {reason}."


def _table_in(file: TableFile, required: Sequence[str], sheet: str | None) -> Table:
    try:
        return find_table(file, columns=required, sheet=sheet)
    except MissingColumn as error:
        raise UserError(
            f"{error} Make the header on line {error.header_line} and the protocol agree."
        ) from None
    except UserError as error:
        # There may be two tables, and a line's number alone does not say which.
        if str(error).startswith("Line "):
            raise UserError(f"{file.name}. {error}") from None
        raise

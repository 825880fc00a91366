"""A table's records, read column by column. Each refusal names its file, column and line."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from study.common.errors import UserError, suggest
from study.common.formatting import counted
from study.common.spreadsheets import unguarded
from study.dialogue.privacy import masked
from study.importing.layout import Origin, Quantity
from study.importing.reading.grids import (
    Cell,
    OptionNeeded,
    Row,
    TableFile,
    as_text,
    label_key,
    look_alikes,
    tidy,
)
from study.importing.reading.numbers import (
    BINARY_TESTS,
    DecimalMark,
    first_non_number,
    is_missing,
    is_no_value,
    read_numbers,
    refuse_missing_codes,
    truth_value,
    without_labels,
)
from study.importing.reading.participant_ids import (
    IdColumns,
    id_columns,
    lines_without_id,
    require_one_row_each,
)
from study.importing.reading.rows import (
    NO_ARM,
    file_notices,
    is_summary,
    name_lines,
    simulated_columns,
    sort_rows,
)
from study.importing.reading.tables import MissingColumn, Table, find_table
from study.protocol.outcomes import scale_score, thresholded

_MAX_COLUMNS_LISTED = 50

MAX_LABEL_CHARACTERS = 2000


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
        values = {}
        for line in self.lines:
            mean = scale_score([one.score(numbers.get(line)) for one, numbers in columns])
            if (value := thresholded(mean, origin.at_least)) is not None:
                values[line] = value
        if origin.binary and (other := [line for line in values if values[line] not in (0, 1)]):
            raise self.fault(
                origin.quantities[0].column,
                other,
                f"the outcome is {values[other[0]]:.15g}, but a binary one, as {BINARY_TESTS} "
                "test needs, is 0 or 1 (or yes or no). Recode it, give it `at_least`, or use "
                "another test.",
            )
        return values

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


@dataclass(frozen=True)
class Categories:
    by_line: dict[int, str]
    # Each label for the export, by the key of the table's own spellings.
    by_key: dict[str, str]


def read_categories(
    records: Records, column: str, *, known: Collection[str], limit: int, remedy: str
) -> Categories:
    """`known` labels are the protocol's own. `remedy` is for a column that holds no categories."""
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    own = {tidy(label): label for label in known}
    texts = records.texts(column)
    if marks := {text for text in set(texts.values()) if is_no_value(text) and text not in own}:
        texts = {line: text for line, text in texts.items() if text not in marks}
        listed = " and ".join(map(repr, sorted(marks)))
        records.notes.append(f"In {column!r}, took {listed} as missing, and not as a category.")
    for line, text in texts.items():
        spellings[label_key(text)][text] += 1
        if len(spellings) > limit:
            cause = f"there are over {limit} categories by here, and the regression can't take more"
            raise records.fault(column, [line], f"{cause}. {remedy}")
        if len(text) > MAX_LABEL_CHARACTERS and text not in own:
            cause = f"a category's name has over {MAX_LABEL_CHARACTERS:,} characters"
            raise records.fault(column, [line], f"{cause}. {remedy}")

    labels, hidden = {}, 0
    for key, variants in spellings.items():
        usual = variants.most_common(1)[0][0]
        if usual in own or masked(usual) == usual:
            labels[key] = own.get(usual, usual)
        else:
            # The number keeps apart the labels that share a mask.
            labels[key] = f"{masked(usual)} ({(hidden := hidden + 1)})"
        if len(variants.keys() - own.keys()) > 1:
            records.notes.append(f"In {column!r}, took the spellings of {labels[key]!r} as one.")
    for group in look_alikes(label for label in labels.values() if label not in known):
        records.notes.append(
            f"In {column!r}, took {' and '.join(map(repr, group))} as different. If they are one, "
            "spell them alike."
        )
    if hidden:
        records.notes.append(
            f"In {column!r}, masked {counted(hidden, 'label')} shaped like an id, an email address "
            "or a phone number."
        )
    by_line = {line: own.get(text) or labels[label_key(text)] for line, text in texts.items()}
    return Categories(by_line, labels)

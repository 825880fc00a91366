"""Finds a person who has several rows, which every test here would count as several people."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from study.analysis.reading.grids import Row, as_text
from study.analysis.reading.labels import label_key, letters_and_digits
from study.analysis.reading.numbers import is_missing
from study.analysis.reading.rows import name_lines
from study.analysis.reading.tables import Table
from study.errors import UserError

_PERSON = "(?:participant|subject|subj|respondent|person|user|worker|turker|panelist|pp|ppt)"
_ID = "(?:id|pid|uid|uuid|code|number|num|nr|no)"
# These match a name's letters and digits. A platform's id is checked beside any other.
_PLATFORMS = re.compile(f"(?:prolific|mturk|turk|sona){_PERSON}?{_ID}|workerid|responseid")
_CLEAR = re.compile(f"participant|{_PERSON}{_ID}|id{_PERSON}")
# Such a column may hold something else: a topic, a message, a flag or a party.
_VAGUE = re.compile(f"{_PERSON}|id|pid|uid")
# An unfilled link or form field, a code for none, or a long id that a spreadsheet has rounded.
_NOBODY = re.compile(
    r"(?:\{\{|\$\{|%).*|\[\D*\]|\*+|-\d+|anonymous|unknown|undefined|\d[.,]\d+e\+\d+"
)
_MOST_PARTIES = 9


def id_columns(
    table: Table, *, arm_at: int, named: int | None, others: Collection[int]
) -> list[int]:
    """Return the columns that identify people. `others` are known to hold something else."""
    names = {
        at: letters_and_digits(as_text(cell))
        for at, cell in enumerate(table.header.cells)
        if at != arm_at and at not in others
    }

    def matching(pattern: re.Pattern[str]) -> list[int]:
        return [at for at, name in names.items() if pattern.fullmatch(name)]

    def could_be_ids(at: int) -> bool:
        ids = _ids(table.rows, at)
        values = Counter(ids.values())
        if names[at] == "pid" and len(values) <= _MOST_PARTIES and all(map(str.isdecimal, values)):
            return False
        if len(values) <= 2 or any(" " in one for one in values):
            return False
        # Unlike a topic, a person's name or initials stay within one arm.
        arms = _arms(table.rows, arm_at)
        within_arms = len({(arms[line], one) for line, one in ids.items()}) == len(values)
        has_digits = all(re.search(r"\d", one) for one in values)
        return has_digits or (within_arms and min(values.values()) > 1)

    own = [named] if named is not None else matching(_CLEAR)
    own = own or list(filter(could_be_ids, matching(_VAGUE)))
    # One value throughout is what is left of ids that were removed for privacy.
    found = dict.fromkeys([*own, *matching(_PLATFORMS)])
    return [at for at in found if at == named or len(set(_ids(table.rows, at).values())) > 1]


def require_one_row_each(
    table: Table, rows: Sequence[Row], columns: Sequence[int], *, arm_at: int, source: str
) -> list[str]:
    """Return notices about what was assumed."""
    notices = []
    for at in columns:
        name, ids = as_text(table.header.cell(at)), _ids(rows, at)
        lines = repeated_lines(ids)
        # Arms that were collected apart are often each numbered from 1.
        if lines and label_key(name) == "id" and all(map(str.isdecimal, ids.values())):
            arms = _arms(rows, arm_at)
            notices.append(
                f"Column {name!r} has the same number in different arms, as on "
                f"{name_lines(lines)}. Took these as different people."
            )
            lines = repeated_lines({line: (arms[line], one) for line, one in ids.items()})
        if lines:
            raise UserError(
                f"{source}, column {name!r}. One participant is on {name_lines(lines)}. The "
                "participant is the unit of analysis, so keep one row each, or average their "
                "rows. If the column does not identify people, rename it."
            )
    return notices


def lines_without_id(rows: Sequence[Row], columns: Sequence[int]) -> list[int]:
    named = {line for at in columns for line in _ids(rows, at)}
    return [row.line for row in rows if row.line not in named]


def repeated_lines(keys: Mapping[int, object]) -> list[int]:
    """Return the lines of the first key that is on more than one."""
    lines = defaultdict(list)
    for line, key in keys.items():
        lines[key].append(line)
    return next((own for own in lines.values() if len(own) > 1), [])


def _arms(rows: Sequence[Row], at: int) -> dict[int, str]:
    return {row.line: label_key(as_text(row.cell(at))) for row in rows}


def _ids(rows: Sequence[Row], at: int) -> dict[int, str]:
    keys = ((row.line, label_key(as_text(row.cell(at)))) for row in rows)
    return {line: key for line, key in keys if not (is_missing(key) or _NOBODY.fullmatch(key))}

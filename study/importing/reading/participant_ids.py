"""Finds a person who has several rows, which every test here would count as several people."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from study.common.errors import UserError
from study.importing.reading.grids import Row, as_text, label_key, letters_and_digits
from study.importing.reading.numbers import is_missing
from study.importing.reading.rows import name_lines
from study.importing.reading.tables import Table

# An unfilled link or form field, a code for none, or a long id that a spreadsheet has rounded.
_NOBODY = re.compile(
    r"(?:\{\{|\$\{|%).*|\[\D*\]|\*+|-\d+|anonymous|unknown|undefined|\d[.,]\d+e\+\d+"
)
_MOST_PARTIES = 9


class Kind(Enum):
    """What the name of a column says about whether it identifies people."""

    # A recruiting platform's id for a person.
    PLATFORM = auto()
    # Qualtrics' id for a response. One person may have several.
    RESPONSE = auto()
    PARTICIPANT = auto()
    # Another word for a person with one for an id, or an email address.
    PERSON = auto()
    # Two people may share a name.
    NAME = auto()
    # It may hold something else: a topic, a message, a flag or a party.
    VAGUE = auto()
    # It may be a third party's or a stimulus's, so it counts only where nothing else does.
    STAND_IN = auto()
    # One person's sitting, or a lab's session that many share.
    SESSION = auto()
    # The id of something unknown.
    OTHER = auto()


_PARTICIPANT = "participant|subject|subj|respondent|person|user|worker|turker|panelist|pp|ppt"
_PERSON = f"{_PARTICIPANT}|student|pupil|patient|child|employee|customer|client|member|volunteer"
_THIRD_PARTY = "rater|annotator|judge|coder|labell?er|reviewer|evaluator|player|submission"
_ID = "id|pid|uid|uuid|guid|identifier|code|number|num|nr|no"
_WHICH = "(?:private|public|external|unique|anon|anonymous|hashed|of|the|your)*"
# A name with one of these is about something other than the row's own person.
_ELSE = re.compile(
    r"\b(?:group|team|pair|dyad|partner|zip|post|postal|country|language|completion|condition"
    r"|round|trial|page|app|message|turn|in|per)\b"
)
# Each of these matches a whole name's letters and digits, without a number at its end.
_WHOLE_NAMES = {
    Kind.PLATFORM: (
        f"(?:.*prolific|.*mturk|turk|sona)(?:{_PARTICIPANT})?(?:{_ID})|(?:input)?workerid"
    ),
    Kind.RESPONSE: "responseid",
    Kind.PARTICIPANT: f"participant|(?:{_PARTICIPANT}){_WHICH}(?:{_ID})|id(?:{_PARTICIPANT})",
    Kind.PERSON: (
        f"(?:{_PERSON}){_WHICH}(?:{_ID})|(?:{_PERSON}|recipient|your)?email(?:address)?|prolific"
    ),
    Kind.VAGUE: f"{_PERSON}|id|pid|uid|subjectname",
    Kind.NAME: f"(?:{_PERSON})(?:name|label|initials)",
    Kind.STAND_IN: f"(?:{_THIRD_PARTY}){_WHICH}(?:{_ID})",
    Kind.SESSION: "sessionid",
    Kind.OTHER: f"sid|sub|mid|name|externalreference|{_THIRD_PARTY}",
}
# The best evidence first. Once a rank names most rows' people, the lower ones are not checked.
_RANKS = (
    (Kind.PLATFORM, Kind.PARTICIPANT),
    (Kind.PERSON, Kind.NAME),
    (Kind.VAGUE,),
    (Kind.STAND_IN, Kind.SESSION),
)


def kind_of(name: str) -> Kind | None:
    # Spelled so, it is Prolific's id for one person's submission.
    if name == "SESSION_ID":
        return Kind.STAND_IN
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = " ".join(re.findall(r"[^\W\d_]+", spaced)).casefold()

    def has(pattern: str) -> bool:
        return bool(re.search(rf"\b(?:{pattern})\b", words))

    if _ELSE.search(words):
        return None
    whole = letters_and_digits(name).rstrip("0123456789")
    for kind, pattern in _WHOLE_NAMES.items():
        if re.fullmatch(pattern, whole):
            return kind
    if has(_PERSON) and has("id|pid|uid|uuid|guid|identifier"):
        return Kind.STAND_IN
    if has("id|pid|uid|uuid|email") or (has(_PERSON) and has(f"{_ID}|name")):
        return Kind.OTHER
    return None


class IdColumns(NamedTuple):
    taken: list[int]
    # These might identify people, but were not taken to.
    doubtful: list[int]


def id_columns(
    table: Table, *, arm_at: int, named: int | None, others: Collection[int]
) -> IdColumns:
    """Find the columns that identify people. `others` are known to hold something else."""
    kinds = {
        at: kind
        for at, cell in enumerate(table.header.cells)
        if at != arm_at and at not in others and (kind := kind_of(as_text(cell)))
    }
    ids = {at: _ids(table.rows, at) for at in kinds}
    # One value throughout is what is left of ids that were removed for privacy.
    kinds = {at: kind for at, kind in kinds.items() if len(set(ids[at].values())) > 1}
    always = [at for at, kind in kinds.items() if kind in (Kind.PLATFORM, Kind.RESPONSE)]
    if named is not None:
        return IdColumns(list(dict.fromkeys([named, *always])), [])

    arms, taken = _arms(table.rows, arm_at), []
    for rank in _RANKS:
        own = [
            at
            for at, kind in kinds.items()
            if kind in rank and _could_be_ids(as_text(table.header.cell(at)), kind, ids[at], arms)
        ]
        taken += own
        if any(2 * len(ids[at]) > len(table.rows) for at in own):
            break
    is_certain = any(kinds[at] in _RANKS[0] for at in taken)
    taken = list(dict.fromkeys([*taken, *always]))
    return IdColumns(taken, [] if is_certain else [at for at in kinds if at not in taken])


def _could_be_ids(name: str, kind: Kind, ids: Mapping[int, str], arms: Mapping[int, str]) -> bool:
    if kind in (Kind.PLATFORM, Kind.PARTICIPANT, Kind.PERSON):
        return True
    values = Counter(ids.values())
    is_party = letters_and_digits(name) == "pid" and all(map(str.isdecimal, values))
    if len(values) <= (_MOST_PARTIES if is_party else 2):
        return False
    mostly_repeat = 2 * sum(count > 1 for count in values.values()) > len(values)
    within_arms = len({(arms[line], one) for line, one in ids.items()}) == len(values)
    if kind is Kind.STAND_IN:
        return True
    if kind is Kind.NAME:
        return mostly_repeat
    if kind is Kind.SESSION:
        return within_arms and len(values) ** 2 > len(ids)
    one_word = not any(" " in one for one in values)
    if one_word and all(re.search(r"\d", one) for one in values):
        return True
    # Topics are few, have many rows each, and are found in every arm. People's names are not so.
    return mostly_repeat and (len(values) ** 2 > len(ids) or (one_word and within_arms))


def require_one_row_each(
    table: Table, rows: Sequence[Row], columns: IdColumns, *, arm_at: int, source: str
) -> list[str]:
    """Return notices about what was assumed."""
    notices, arms = [], _arms(rows, arm_at)
    for at in columns.taken:
        name, ids = as_text(table.header.cell(at)), _ids(rows, at)
        if not (lines := repeated_lines(ids)):
            continue
        # Arms that were collected apart are often each numbered from 1.
        within_an_arm = repeated_lines({line: (arms[line], one) for line, one in ids.items()})
        may_restart = not within_an_arm and all(map(str.isdecimal, ids.values()))
        if may_restart and label_key(name) == "id":
            notices.append(
                f"Column {name!r} has the same number in different arms, as on "
                f"{name_lines(lines)}. Took these as different people."
            )
            continue
        afresh = " If each arm numbers its people afresh, name the column 'id'."
        raise UserError(
            f"{source}, column {name!r}. One participant is on {name_lines(within_an_arm or lines)}"
            ". The participant is the unit of analysis, so keep one row each, or average their "
            f"rows.{afresh if may_restart else ''} If the column does not identify people, "
            "rename it."
        )
    for at in columns.doubtful:
        if lines := repeated_lines(_ids(rows, at)):
            notices.append(
                f"Column {as_text(table.header.cell(at))!r} repeats, as on {name_lines(lines[:2])}"
                ", but was not read as a participant id, so each row was taken for a new person."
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

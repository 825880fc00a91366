"""codebook.csv, and the columns that several files share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import get_args, get_type_hints

from study.common.spreadsheets import Column, Sheet
from study.dialogue.episode import StopReason
from study.protocol.analysis_spec import AnalysisSpec, Variable
from study.protocol.questions import Question


def one_of(values: Iterable[str]) -> str:
    return " | ".join(values)


def flag(name: str, meaning: str) -> Column:
    return Column(name, "boolean", meaning, one_of(["true", "false"]))


def span(low: float | None, high: float | None) -> str:
    if low is None:
        return "" if high is None else f"at most {high:.15g}"
    return f"at least {low:.15g}" if high is None else f"from {low:.15g} to {high:.15g}"


PARTICIPANT = Column("participant", "text", "The participant's pseudonym")
SCENARIO = Column("scenario", "text", "The scenario that the chat was about")
SIMULATED = flag("simulated", "Whether a model or a script played the user, and not a person")
PILOT = flag("pilot", "Whether the data are from a pilot, which is no part of the main study")
EXPLORATORY = flag(
    "exploratory", "Whether this is outside a registered plan. manifest.json gives the reason."
)
STOP_REASON = Column("stop_reason", "text", "How the chat ended", one_of(StopReason))
FROM_ZERO, FROM_ONE = span(0, None), span(1, None)

_OWN_COLUMNS = (
    Column("file", "text", "A CSV file of this export"),
    Column("column", "text", "One of its columns"),
    Column(
        "type",
        "text",
        "What its cells hold. An empty cell is a missing value, and a time is ISO 8601 in UTC. "
        "Text that a spreadsheet would run as a formula has been given a leading apostrophe.",
        one_of(get_args(get_type_hints(Column)["type"])),
    ),
    Column("range", "text", "The values that it can take. Empty for any."),
    Column("meaning", "text", "What it records, with any question's wording and coding"),
)


def codebook(sheets: Sequence[Sheet]) -> Sheet:
    own = Sheet("codebook.csv", _OWN_COLUMNS, [])
    rows = [
        {"file": sheet.file, "column": column.name} | vars(column)
        for sheet in (*sheets, own)
        for column in sheet.columns
    ]
    return replace(own, rows=rows)


def labelled(sheet: Sheet, labels: Mapping[str, bool]) -> Sheet:
    """Add the label columns that a sheet does not have of its own."""
    own = {column.name for column in sheet.columns}
    added = [one for one in (SIMULATED, PILOT, EXPLORATORY) if one.name in labels.keys() - own]
    return Sheet(sheet.file, [*sheet.columns, *added], [{**labels, **row} for row in sheet.rows])


def arm_column(design: AnalysisSpec) -> Column:
    return Column("arm", "text", "The arm: which agent the user met", one_of(design.arms))


def outcome_column(outcome: Variable, origin: str = "") -> Column:
    meaning = [f"{'Primary' if outcome.primary else 'Secondary'} outcome: {outcome.label}.", origin]
    if outcome.scenario_prefixes:
        prefixes = " or ".join(outcome.scenario_prefixes)
        meaning.append(f"It applies only to scenarios that start with {prefixes}.")
    values = one_of("01") if outcome.binary else span(outcome.minimum, outcome.maximum)
    return Column(outcome.name, "number", " ".join(filter(None, meaning)), values)


def question_column(name: str, wordings: Sequence[Question], lead: str) -> Column:
    """`wordings` has the question as each version of the protocol asked it, the latest last."""
    question = wordings[-1]
    meaning = f"{lead} {asked(question)}"
    if question.reversed:
        meaning += " It is a reversed item, and is not recoded here."
    if question.answer is not None:
        meaning += f" It is a check, and the right answer is “{question.answer}”."
    for prompt in dict.fromkeys(one.prompt for one in wordings if one.prompt != question.prompt):
        meaning += f" Before an amendment it read “{prompt}”."
    values = span(*question.bounds) if question.is_numeric else one_of(question.choices)
    return Column(name, question.column_type, meaning, values)


def asked(question: Question) -> str:
    return f"“{question.prompt}” ({question.codebook_wording})."

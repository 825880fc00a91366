"""participants.csv, assignments.csv and ratings.csv."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pydantic import TypeAdapter

from study.common.spreadsheets import Column, Sheet
from study.export.codebook import (
    FROM_ONE,
    FROM_ZERO,
    PARTICIPANT,
    PILOT,
    SCENARIO,
    SIMULATED,
    STOP_REASON,
    arm_column,
    asked,
    flag,
    labelled,
    outcome_column,
    question_column,
)
from study.protocol.analysis_spec import AnalysisSpec
from study.protocol.outcomes import Outcome
from study.protocol.question_kinds import AnyQuestion
from study.protocol.questions import Question
from study.protocol.schema import Protocol
from study.reports.agreement import answer_column
from study.reports.snapshot import Conduct, Snapshot

_QUESTIONS = TypeAdapter(list[AnyQuestion])
STATUS = Column("status", "text", "How their part ended. It is `completed` for those who finished.")
_STRATUM = Column(
    "stratum",
    "text",
    "The answers that the randomisation was stratified by, as a JSON list. Empty without "
    "strata, and for someone who withdrew.",
)
_CHECKPOINT = Column("checkpoint", "integer", "Which of the arm's checkpoints they met", FROM_ONE)
_VERSION = Column(
    "protocol_version",
    "integer",
    "The version that they met: 1 is the registration, and 2 the first amendment",
    FROM_ONE,
)
_SLOT = Column(
    "slot",
    "integer",
    "Their place in the stratum's random sequence. Empty if it would give away the stratum of "
    "someone who withdrew.",
    FROM_ZERO,
)
_RECORDED = (
    PARTICIPANT,
    SCENARIO,
    STATUS,
    SIMULATED,
    PILOT,
    flag("included", "Whether they are in the primary analysis"),
    Column("exclusion_reason", "text", "Why they are not included"),
    flag("per_protocol", "Whether they have an outcome and broke no exclusion rule"),
    Column("broken_rules", "text", "The exclusion rules that they broke"),
    flag("paid", "Whether pay is owed to them"),
    flag("fills_place", "Whether they count towards the sample's target"),
    _VERSION,
    _STRATUM,
    _CHECKPOINT,
    STOP_REASON,
    Column("user_messages", "integer", "How many messages they sent", FROM_ZERO),
    Column("attention_failures", "integer", "How many attention checks they failed", FROM_ZERO),
    Column(
        "minutes", "number", "From their arrival to their exit, less any time in line", FROM_ZERO
    ),
    Column("waiting_seconds", "number", "Their time in line for a chat", FROM_ZERO),
    Column("pasted_characters", "integer", "How much they pasted. Empty if unmeasured.", FROM_ZERO),
    Column("away_seconds", "number", "Time away from the tab. Empty if unmeasured.", FROM_ZERO),
    Column("raters", "integer", "How many third-party raters rated their chat", FROM_ZERO),
)


def participants_sheet(snapshot: Snapshot) -> Sheet:
    conduct = snapshot.conduct
    worded = _of_protocol(snapshot.design, conduct) if conduct else ()
    columns = described_columns(snapshot.columns, snapshot.design, worded)
    return Sheet("participants.csv", columns, snapshot.participants)


def described_columns(
    names: Sequence[str], design: AnalysisSpec, worded: Iterable[Column] = ()
) -> list[Column]:
    known = {column.name: column for column in (*_RECORDED, *_of_design(design), *worded)}
    return [known.get(name, Column(name, "text", "As in the imported table")) for name in names]


def assignment_columns(design: AnalysisSpec) -> list[Column]:
    place = [PARTICIPANT, _STRATUM, _SLOT, arm_column(design), SCENARIO, _CHECKPOINT, _VERSION]
    return [*place, Column("at", "time", "When they were assigned"), SIMULATED, PILOT]


def _wordings(conduct: Conduct, form: str) -> dict[str, list[Question]]:
    """Return each of a form's questions as each version asked it."""
    found = defaultdict(list)
    for text in conduct.versions:
        for question in _QUESTIONS.validate_python(json.loads(text)["protocol"][form]):
            found[question.name].append(question)
    return found


def _of_design(design: AnalysisSpec) -> Iterator[Column]:
    yield arm_column(design)
    for scale in design.scales:
        for item in scale.items:
            coding = " It is reversed, and is not recoded here." if item in scale.reversed else ""
            yield Column(item, "number", f"An item of the scale {scale.label}.{coding}")
    for trait in design.traits:
        meaning = f"Recorded before assignment: {trait.label}."
        yield Column(trait.name, "number" if trait.numeric else "text", meaning)
    yield from map(outcome_column, design.outcomes)


def _of_protocol(design: AnalysisSpec, conduct: Conduct) -> Iterator[Column]:
    for form, when in (("questionnaire", "before assignment"), ("survey", "after the chat")):
        for name, versions in _wordings(conduct, form).items():
            yield question_column(f"{form}_{name}", versions, f"Their answer, {when}, to")
    for name, versions in _wordings(conduct, "ratings").items():
        column = question_column(f"ratings_{name}", versions, "The mean of the raters' answers to")
        yield replace(column, type="number")
    protocol = conduct.plan.protocol
    for outcome in protocol.outcomes:
        yield outcome_column(design.outcome(outcome.name), _origin(protocol, outcome))


def _origin(protocol: Protocol, outcome: Outcome) -> str:
    task, source = protocol.loaded_task, outcome.source_name
    questions = {one.name: one for one in (*protocol.survey, *protocol.ratings)}
    scales = {one.name: one.items for one in protocol.scales}
    if source in task.measures:
        origin = f"It is the task's own measure `{source}`."
        if task.decision:
            origin += f" After the chat, they were asked “{task.decision.question}”"
    elif source in scales:
        origin = _of_scale([questions[name] for name in scales[source]])
    else:
        question = questions[source]
        who = "the mean of the raters' answers" if question in protocol.ratings else "their answer"
        origin = f"It comes from {who} to {asked(question)}"
        if question.reversed:
            origin += f" It is recoded as {question.reversed_from:g} minus that."
    if outcome.at_least is not None:
        origin += f" It is 1 where this is at least {outcome.at_least:.15g}, and otherwise 0."
    return origin


def _of_scale(items: Sequence[Question]) -> str:
    terms = (
        f"{one.reversed_from:g} minus {one.name}" if one.reversed else one.name for one in items
    )
    return f"It is the mean of the items {', '.join(terms)}, and is missing if any of them is."


def ratings_sheet(snapshot: Snapshot, conduct: Conduct) -> Sheet:
    columns = [PARTICIPANT, Column("rater", "text", "The third-party rater's pseudonym")]
    columns += [
        question_column(answer_column(name), versions, "The rater's answer to")
        for name, versions in _wordings(conduct, "ratings").items()
    ]
    labels = {"simulated": snapshot.simulated, "pilot": snapshot.pilot}
    return labelled(Sheet("ratings.csv", columns, conduct.ratings), labels)

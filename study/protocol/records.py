"""From what a participant did and answered to their row of the analysis."""

from collections.abc import Mapping, Sequence
from typing import Any

from study.dialogue.episode import USER, Event
from study.dialogue.loop import End, conclude, next_action, spoken
from study.dialogue.task import Scenario
from study.protocol.plan import Plan
from study.protocol.questions import Answer
from study.protocol.schema import RECORD_COLUMNS, Protocol
from study.reports.privacy import masked

FORMS = ("questionnaire", "survey")


def participant_columns(protocol: Protocol) -> list[str]:
    identity, details = RECORD_COLUMNS[:7], RECORD_COLUMNS[7:]
    raw = [f"{form}_{question.name}" for form in FORMS for question in getattr(protocol, form)]
    return [*identity, *(outcome.name for outcome in protocol.outcomes), *details, *raw]


def derive(
    plan: Plan,
    scenario: Scenario,
    events: Sequence[Event],
    answers: Mapping[str, Mapping[str, Answer]],
) -> dict[str, Any]:
    protocol, task = plan.protocol, plan.task
    row: dict[str, Any] = {"user_messages": sum(one.role == USER for one in spoken(events))}
    sources: dict[str, float | None] = {}
    if isinstance(action := next_action(task, events, plan.limits), End):
        row["stop_reason"] = action.reason.value
        sources |= conclude(task, scenario, events, action).outcomes or {}

    for form in FORMS:
        for question in getattr(protocol, form) if form in answers else ():
            answer = answers[form][question.name]
            free_text = question.kind == "text" and answer is not None
            row[f"{form}_{question.name}"] = masked(str(answer)) if free_text else answer
            row["attention_failures"] = row.get("attention_failures", 0) + question.is_failed_by(
                answer
            )
            if form == "survey" and question.kind in ("likert", "number"):
                sources[question.name] = question.score(answer)

    row |= {outcome.name: outcome.value(sources) for outcome in protocol.outcomes}
    # Nobody is excluded for what they did after assignment; only a lack of data leaves them out.
    row["included"] = any(row[outcome.name] is not None for outcome in protocol.outcomes)
    row["exclusion_reason"] = None if row["included"] else "no outcome was recorded"
    return row

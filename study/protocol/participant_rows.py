"""From what a participant did and answered to their row of the analysis."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from study.dialogue.episode import USER, Event, StopReason, spoken
from study.dialogue.loop import conclude, cut_short, next_action
from study.dialogue.privacy import masked
from study.dialogue.task import End
from study.protocol.columns import DETAIL_COLUMNS, IDENTITY_COLUMNS
from study.protocol.outcomes import AnalysisPlan, Exclusion, scale_score
from study.protocol.questions import Answer
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import Protocol

FORMS = ("questionnaire", "survey")
# Among the answers, once the words that the task was scored on have been removed.
KEPT_SCORES = "kept-scores"


@dataclass(frozen=True)
class Visit:
    # The version that they met, which may since have been amended.
    plan: ResolvedProtocol
    scenario: str
    events: Sequence[Event]
    answers: Mapping[str, Mapping[str, Answer]]
    # Each third-party rater's answers about their chat.
    ratings: Sequence[Mapping[str, Answer]]
    # Timings and the like, under their columns' names.
    signals: Mapping[str, float | None]
    dropped_out: bool


def participant_columns(versions: Sequence[Protocol]) -> list[str]:
    """Outcomes are the last version's. A question that any version asked keeps its column."""
    raw = {
        f"{form}_{question.name}": None
        for form in (*FORMS, "ratings")
        for protocol in versions
        for question in getattr(protocol, form)
    }
    outcomes = [outcome.name for outcome in versions[-1].outcomes]
    return [*IDENTITY_COLUMNS, *outcomes, *DETAIL_COLUMNS, *raw]


def derive(protocol: Protocol, visit: Visit) -> dict[str, Any]:
    """Apply the present protocol's outcomes and rules to a visit made under any version."""
    plan, events = visit.plan, visit.events
    row: dict[str, Any] = dict(visit.signals)
    row["user_messages"] = sum(one.role == USER for one in spoken(events))
    # A chat that was cut short is counted as that, even if they never make their decision.
    reason = ending.reason if (ending := _ending(visit)) else cut_short(events, plan.limits)
    row["stop_reason"] = reason and reason.value

    for form in FORMS:
        as_now_coded = {question.name: question for question in getattr(protocol, form)}
        for asked in getattr(plan.protocol, form) if form in visit.answers else ():
            question = as_now_coded.get(asked.name, asked)
            answer = visit.answers[form][question.name]
            row[f"{form}_{question.name}"] = asked.rewritten(answer, masked)
            failed = question.name in as_now_coded and question.is_failed_by(answer)
            row["attention_failures"] = row.get("attention_failures", 0) + failed

    row["raters"] = len(visit.ratings)
    # The participant is the unit, so raters are averaged first.
    for name in {name for rating in visit.ratings for name in rating}:
        given = [float(answer) for one in visit.ratings if (answer := one.get(name)) is not None]
        row[f"ratings_{name}"] = fmean(given) if given else None

    sources = {**task_scores(visit), **rated_scores(protocol, row)}
    row |= {outcome.name: outcome.value(sources) for outcome in protocol.outcomes}
    outcomes = [row[outcome.name] for outcome in protocol.outcomes]
    return row | inclusion(protocol.analysis, protocol.exclusions, outcomes, signals=row)


def rated_scores(protocol: Protocol, row: Mapping[str, Any]) -> dict[str, float | None]:
    """Score the numeric questions and the scales, from a row's columns of answers."""
    scores = {
        question.name: question.score(row.get(f"{form}_{question.name}"))
        for form in ("survey", "ratings")
        for question in getattr(protocol, form)
        if question.is_numeric
    }
    for scale in protocol.scales:
        scores[scale.name] = scale_score([scores.get(name) for name in scale.items])
    return scores


def inclusion(
    analysis: AnalysisPlan,
    rules: Iterable[Exclusion],
    outcomes: Iterable[float | None],
    *,
    signals: Mapping[str, float | None],
) -> dict[str, Any]:
    """Nobody is excluded for what they did after assignment. Only a lack of data does that."""
    measured = any(value is not None for value in outcomes)
    broken = [str(rule) for rule in rules if rule.is_broken_by(signals.get(rule.signal))]
    included = measured or analysis.missing == "multiple-imputation"
    return {
        "included": included,
        "exclusion_reason": None if included else "no outcome was recorded",
        "per_protocol": measured and not broken,
        "broken_rules": "; ".join(broken) or None,
    }


def task_scores(visit: Visit) -> dict[str, float]:
    if KEPT_SCORES in visit.answers:
        return {name: float(value or 0) for name, value in visit.answers[KEPT_SCORES].items()}
    if (ending := _ending(visit)) is None:
        return {}
    plan = visit.plan
    return conclude(plan.task, plan.scenario(visit.scenario), visit.events, ending).outcomes or {}


def _ending(visit: Visit) -> End | None:
    task = visit.plan.task
    if isinstance(action := next_action(task, visit.events, visit.plan.limits), End):
        return action
    return End(StopReason.ABANDONED) if visit.dropped_out and task.scores_abandoned_chats else None

"""Reads a study's records as tidy rows. Previews are left out, and so is every Prolific id."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from app.storage.tables import EVENT, Form, Participant
from app.studies.records.history import KEPT_AT_LOCK, History, consents_to_fitting
from app.studies.records.statuses import DROPOUT, FILLS_PLACE, IN_PROGRESS, UNRECOGNISED, Exit
from study.dialogue.episode import AGENT, Decided, Event, spoken
from study.dialogue.model import chat_messages
from study.dialogue.privacy import DELETED, masker, rewritten
from study.protocol.columns import FINISHED
from study.protocol.participant_rows import KEPT_SCORES, Visit, derive, task_scores
from study.protocol.schema import Protocol
from study.reports.snapshot import REMOVED


def participant_row(history: History, protocol: Protocol) -> dict[str, Any]:
    participant, status = history.participant, history.status
    assert participant.assignment
    row = {
        **_identity(participant),
        "status": status,
        "paid": status not in (IN_PROGRESS, UNRECOGNISED),
        "fills_place": status in FILLS_PLACE,
        "protocol_version": participant.version.edition,
        "stratum": participant.assignment.stratum,
        "checkpoint": participant.assignment.checkpoint + 1,
    }
    if removed := history.removed_as:
        return row | {
            "status": removed,
            "paid": removed == Exit.WITHDRAWN,
            "included": False,
            "per_protocol": False,
            "exclusion_reason": REMOVED[removed],
            "fills_place": removed == Exit.WITHDRAWN and status in FINISHED,
            "stratum": None if participant.withdrawn_at else row["stratum"],
        }
    return row | derive(protocol, visit_of(history))


def keep_scores(history: History) -> None:
    """A task may be scored on the words, so call this before they are changed."""
    for name, then in ((KEPT_SCORES, history), (KEPT_AT_LOCK, history.at_lock())):
        if KEPT_SCORES not in then.answers:
            scores = task_scores(visit_of(then))
            history.participant.forms.append(Form(name=name, answers=scores, signals={}))


def assignment_row(participant: Participant) -> dict[str, Any]:
    assignment = participant.assignment
    assert assignment
    # A stratum is made of their answers, and its slot would give it away.
    hidden = bool(participant.withdrawn_at and assignment.stratum)
    return _identity(participant) | {
        "stratum": None if hidden else assignment.stratum,
        "slot": None if hidden else assignment.slot,
        "checkpoint": assignment.checkpoint + 1,
        "protocol_version": participant.version.edition,
        "at": iso(assignment.at),
    }


def visit_of(history: History) -> Visit:
    participant = history.participant
    assert participant.assignment
    return Visit(
        plan=participant.plan,
        scenario=participant.assignment.scenario,
        events=history.events,
        answers=history.answers,
        ratings=list(history.ratings.values()),
        signals=_signals(history),
        dropped_out=history.status == DROPOUT,
    )


def masked_events(participant: Participant, events: Sequence[Event]) -> list[Event]:
    if participant.assignment is None:
        return []
    plan = participant.plan
    mask = masker(plan.task, plan.scenario(participant.assignment.scenario))
    return [rewritten(event, mask) for event in events]


def _signals(history: History) -> dict[str, float | None]:
    participant = history.participant
    assert participant.assignment
    signals = [form.signals for form in history.forms]
    signals += [record.signals for record in history.records]
    ended = participant.exited_at if history.status == participant.exit else None
    waited = participant.assignment.waiting_seconds
    pasted = _total(signals, "pasted_characters")
    return {
        "minutes": ended and round(max(ended - participant.arrived_at - waited, 0) / 60, 2),
        "waiting_seconds": waited,
        "pasted_characters": None if pasted is None else round(pasted),
        "away_seconds": _total(signals, "away_seconds"),
    }


def _total(signals: Sequence[Mapping[str, Any]], name: str) -> float | None:
    """Add up a signal over someone's records. It is missing if it was never measured."""
    values = [one[name] for one in signals if name in one]
    measured = [value for value in values if value is not None]
    # Version 0.1.0 stored no None and reported 0, and its studies' results must not move.
    return None if values and not measured else round(sum(measured), 1)


def transcript(history: History, stop_reason: str | None) -> dict[str, Any]:
    participant = history.participant
    if history.removed_as:
        history = history.without_data()
    events, rows = masked_events(participant, history.events), []
    emptied = any(said.role == AGENT and said.text == DELETED for said in spoken(events))
    for record, event in zip(history.records, events, strict=True):
        # A failure's detail is a server's own words, which may name its address.
        fields = EVENT.dump_python(event, mode="json", exclude={"detail", "expected"})
        row = {"position": record.position, **fields, "at": iso(record.at), **record.signals}
        if model := row.get("model"):
            row["model"] = participant.study.current.aliases.model_name(str(model))
        rows.append(row)
    return {
        "id": participant.pseudonym,
        **_identity(participant),
        "stop_reason": stop_reason,
        "scorable": stop_reason is not None and not emptied,
        **_for_fitting(history, events),
        "events": rows,
        "messages": chat_messages(events),
    }


def _for_fitting(history: History, events: list[Event]) -> dict[str, Any]:
    """Each line says where it came from, so that files can be joined and still be traced."""
    participant = history.participant
    assert participant.assignment
    plan, study = participant.plan, participant.study
    covered = study.simulated or consents_to_fitting(participant)
    is_whole = not history.removed_as and all(one.text != DELETED for one in spoken(events))
    answers = history.answers.get("questionnaire", {})
    # The others' briefs are found by their ids.
    brief = plan.task.takes_new_scenarios and plan.scenario(participant.assignment.scenario).brief
    return {
        "study": study.name,
        "study_seed_sha256": plan.seed_sha256,
        "task": plan.protocol.task,
        "may_fit": covered and is_whole,
        "agent": plan.arm(participant.assignment.arm).description,
        "brief": brief or None,
        "traits": {
            one.name: answers[one.name]
            for one in plan.protocol.questionnaire
            if not one.is_free_text and one.answer is None and answers.get(one.name) is not None
        },
        "outcome": next(
            (one.value for one in events if isinstance(one, Decided) and plan.task.amount), None
        ),
    }


def iso(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="milliseconds")


def _identity(participant: Participant) -> dict[str, Any]:
    assert participant.assignment
    return {
        "participant": participant.pseudonym,
        "arm": participant.assignment.arm,
        "scenario": participant.assignment.scenario,
        "simulated": participant.study.simulated,
        "pilot": participant.study.is_pilot,
    }

"""Reads a study's records as tidy rows. Previews are left out, and so is every Prolific id."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from app.enrolment.exits import Exit
from app.enrolment.journey import consents_to_fitting
from app.enrolment.places import DROPOUT, FILLS_PLACE, status_column
from app.storage.tables import EVENT, Assignment, Participant, Study
from study.dialogue.episode import AGENT, Decided, Event
from study.dialogue.loop import chat_messages, spoken
from study.protocol.records import Visit, derive
from study.reports.privacy import DELETED, masker, rewritten


def participant_rows(db: Session, study: Study) -> list[dict[str, Any]]:
    return [participant_row(participant, status) for participant, status in assigned(db, study)]


def assigned(db: Session, study: Study) -> list[tuple[Participant, str]]:
    study.current.plan.require_same_data()
    query = (
        select(Participant, status_column(db, study))
        .join(Assignment)
        .where(Participant.study_id == study.id, ~Participant.preview)
        .order_by(Assignment.at, Participant.id)
        .options(*map(selectinload, (Participant.forms, Participant.records, Participant.ratings)))
    )
    return [(participant, status) for participant, status in db.execute(query)]


def participant_row(participant: Participant, status: str) -> dict[str, Any]:
    assert participant.assignment
    row = {
        **_identity(participant),
        "status": status,
        "paid": participant.exit is not None and Exit(participant.exit).paid,
        "fills_place": status in FILLS_PLACE,
        "protocol_version": participant.version.edition,
        "stratum": participant.assignment.stratum,
        "checkpoint": participant.assignment.checkpoint + 1,
    }
    if participant.withdrawn_at:
        left_out = {"included": False, "per_protocol": False, "exclusion_reason": "withdrew"}
        return row | left_out | {"status": Exit.WITHDRAWN.value, "stratum": None}
    return row | derive(participant.study.current.plan.protocol, visit_of(participant, status))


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


def visit_of(participant: Participant, status: str) -> Visit:
    assert participant.assignment
    return Visit(
        plan=participant.plan,
        scenario=participant.assignment.scenario,
        events=participant.events,
        answers=participant.answers,
        ratings=[rating.answers for rating in participant.ratings if rating.answers],
        signals=_signals(participant),
        dropped_out=status == DROPOUT,
    )


def masked_events(participant: Participant) -> list[Event]:
    if participant.assignment is None:
        return []
    plan = participant.plan
    mask = masker(plan.task, plan.scenario(participant.assignment.scenario))
    return [rewritten(event, mask) for event in participant.events]


def _signals(participant: Participant) -> dict[str, float | None]:
    assert participant.assignment
    signals = [form.signals for form in participant.forms]
    signals += [record.signals for record in participant.records]
    ended, waited = participant.exited_at, participant.assignment.waiting_seconds
    return {
        "minutes": ended and round(max(ended - participant.arrived_at - waited, 0) / 60, 2),
        "waiting_seconds": waited,
        "pasted_characters": round(sum(one.get("pasted_characters", 0) for one in signals)),
        "away_seconds": round(sum(one.get("away_seconds", 0) for one in signals), 1),
    }


def transcript(participant: Participant, stop_reason: str | None) -> dict[str, Any]:
    assert participant.assignment
    events, rows = masked_events(participant), []
    emptied = any(said.role == AGENT and said.text == DELETED for said in spoken(events))
    for record, event in zip(participant.records, events, strict=True):
        # A failure's detail is a server's own words, which may name its address.
        fields = EVENT.dump_python(event, mode="json", exclude={"detail", "expected"})
        rows.append({"position": record.position, **fields, "at": iso(record.at), **record.signals})
    return {
        "id": participant.pseudonym,
        **_identity(participant),
        "stop_reason": stop_reason,
        "scorable": stop_reason is not None and not emptied,
        **_for_fitting(participant, events),
        "events": rows,
        "messages": chat_messages(events),
    }


def _for_fitting(participant: Participant, events: list[Event]) -> dict[str, Any]:
    """Each line says where it came from, so that files can be joined and still be traced."""
    assert participant.assignment
    plan, study = participant.plan, participant.study
    covered = study.simulated or consents_to_fitting(participant)
    is_whole = not participant.withdrawn_at and all(one.text != DELETED for one in spoken(events))
    answers = participant.answers.get("questionnaire", {})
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
            if one.kind != "text" and one.answer is None and answers.get(one.name) is not None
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

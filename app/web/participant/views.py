"""Renders the page for a participant's step. Templates get only what the participant may see."""

import secrets
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from fastapi import Response

from app.participants.chat import transcript
from app.participants.chat.messages import present_failure
from app.participants.chat.transcript import Message
from app.participants.journey import Step, action_for, comprehension_tries, current_step
from app.participants.places import exit_on_withdrawing
from app.participants.waiting_room import LONGEST_WAIT_MINUTES
from app.recruiting.recruiters import RECRUITERS
from app.rights.withdrawal import may_withdraw
from app.storage.tables import Participant
from app.studies.records.statuses import Exit, completion_code
from app.web.pages import render
from study.dialogue.episode import USER, Event, spoken
from study.dialogue.loop import is_looking_up
from study.dialogue.task import Action, Speak
from study.protocol.resolved import ResolvedProtocol

# How long a reply may be silent, beyond the protocol's own pace, before the page says so.
PATIENCE_SECONDS = 5

STEP_LABELS = {
    "consent": "Consent",
    "instructions": "Instructions",
    "questionnaire": "About you",
    "chat": "Chat",
    "decision": "Your decision",
    "survey": "Questions",
}


def read_signals(form: Mapping[str, str]) -> dict[str, float | None]:
    """Return what the browser measured. A bad value counts as not measured, and costs no answer."""
    signals: dict[str, float | None] = {"pasted_characters": None, "away_seconds": None}
    for name in ("seconds", *signals):
        with suppress(KeyError, ValueError):
            if 0 <= (value := float(form[f"_{name}"])) < 1e7:
                signals[name] = round(value, 1)
    return signals


def address(participant: Participant) -> str:
    return f"/p/{participant.token}"


def _layout(participant: Participant, step: Step) -> dict[str, Any]:
    plan = participant.plan
    absent = {"questionnaire": not plan.protocol.questionnaire, "decision": not plan.task.decision}
    has_a_question = bool(plan.task.decision and not plan.task.amount)
    labels = STEP_LABELS | ({"decision": "Your answer"} if has_a_question else {})
    return {
        "here": address(participant),
        "pages": plan.protocol.pages,
        "payment": plan.protocol.payment,
        "step": step,
        "steps": {name: label for name, label in labels.items() if not absent.get(name)},
        "has_a_question": has_a_question,
        "preview": participant.preview,
        "simulated": participant.study.simulated,
        "stratified": bool(plan.protocol.randomisation.strata),
        "completion_address": RECRUITERS[participant.recruiter].completion_address,
        "may_withdraw": may_withdraw(participant),
        "assigned": participant.assignment is not None,
        "paid_if_withdrawn": may_withdraw(participant) and exit_on_withdrawing(participant).paid,
    }


def conversation(
    plan: ResolvedProtocol,
    events: Sequence[Event],
    action: Action,
    said: Mapping[int, Message],
    known: int = 0,
) -> dict[str, Any]:
    """`known` is how many messages the browser has already, which `said` leaves out."""
    return {
        "known": known,
        "messages": list(said.values()),
        "sent": sum(message.role == USER for message in spoken(events)),
        "limits": plan.limits,
        "waiting": isinstance(action, Speak) and action.role != USER,
        "looking_up": is_looking_up(plan.task, events),
        "may_finish": isinstance(action, Speak) and action.may_finish,
    }


def _delays(participant: Participant) -> dict[str, Any]:
    pace = participant.plan.protocol.pace
    first_words = PATIENCE_SECONDS + (pace.first_words_seconds or 0)
    assert participant.assignment
    latest = participant.records[-1] if participant.records else participant.assignment
    # The ethics packet's example participant has no times.
    since = latest.at or time.time()
    # A page without scripts shows no words until the last, which a pace may put off for long.
    is_late = not pace.characters_per_second and time.time() - since > first_words
    return {
        "patience": {"first_words": first_words, "next_words": PATIENCE_SECONDS},
        "is_late": is_late or present_failure(participant) is not None,
    }


def side_page(participant: Participant, template: str, **context: Any) -> Response:
    """Render a page that is no step of its own, such as the one for withdrawing."""
    layout = _layout(participant, current_step(participant))
    return render(f"participant/{template}.html", **layout, **context)


def step_page(participant: Participant, *, place: int = 0, **context: Any) -> Response:
    """`place` is their place in the waiting room."""
    step = current_step(participant)
    context |= _layout(participant, step)
    if step.name in ("chat", "decision", "survey"):
        assert participant.assignment
        brief = participant.plan.scenario(participant.assignment.scenario).brief
        events = participant.events
        said = transcript.of(participant, events)
        context |= conversation(participant.plan, events, action_for(participant), said)
        context |= _delays(participant) if step.name == "chat" else {}
        context |= {"left_in_mid_reply": transcript.left_in_mid_reply(participant)}
        context |= {"brief": brief, "key": secrets.token_hex(12)}
        context |= {"card_note": participant.plan.task.card_note}
    elif step.name == "waiting":
        context |= {
            "place": place,
            # Less often from further back, so that a long line costs little.
            "ask_again_seconds": min(2 + place // 10, 10),
            "longest_wait_minutes": LONGEST_WAIT_MINUTES,
        }
    elif step.name == "instructions":
        used = len(comprehension_tries(participant))
        context |= {
            "retry": used > 0,
            "tries_left": participant.plan.protocol.comprehension_tries - used,
        }
    elif participant.exit:
        exit = Exit(participant.exit).shown_as
        real = not (participant.preview or participant.study.simulated)
        code = completion_code(participant.study.seed, exit) if real else None
        context |= {
            "exit": exit,
            "kept_waiting": participant.exit == Exit.KEPT_WAITING,
            "withdrawn": participant.withdrawn_at is not None,
            "code": code,
        }
    folder = "participant/chat" if step.name == "chat" else "participant"
    return render(f"{folder}/{step.name}.html", **context)

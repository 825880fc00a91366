"""The participant's path. Their step is derived from their records, so it can't be skipped."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session, joinedload

from app.errors import NotFound
from app.jobs import leases
from app.participants import waiting_room
from app.participants.assignment import assign
from app.participants.places import is_full
from app.storage.database import UNAVAILABLE, Database, lock_rows
from app.storage.tables import Form, Participant, ReplyJob, Status
from app.studies import lifecycle
from app.studies.chat_limits import hold_slots
from app.studies.failures import pause_if_arm_keeps_failing
from app.studies.records.history import FITTING
from app.studies.records.statuses import Exit
from study.dialogue.episode import AGENT, USER, Called, Decided, Said, StopReason
from study.dialogue.loop import cut_short, failure_of, next_action
from study.dialogue.task import Action, Decide, End, Greet, Speak
from study.protocol.question_kinds import decision_question
from study.protocol.question_kinds.choice import ChoiceQuestion
from study.protocol.questions import Answer, Question

# Reading a page counts as activity, but is not worth a write every time.
IDLE_REFRESH_SECONDS = 30

AGREE, DECLINE = "I agree to take part", "I do not agree"
CONSENT = ChoiceQuestion(
    name="consent", prompt="Do you agree to take part?", options=(AGREE, DECLINE)
)

# Built once, since building a query takes longer than running it.
_THEIRS = Participant.token == bindparam("token")
_TO_LOCK = select(Participant.id).where(_THEIRS).with_for_update(key_share=True)
_BY_TOKEN = (
    select(Participant)
    .where(_THEIRS)
    .options(*map(joinedload, (Participant.study, Participant.version, Participant.forms)))
)

StepName = Literal[
    "consent", "instructions", "questionnaire", "waiting", "chat", "decision", "survey", "exit"
]


@dataclass(frozen=True)
class Step:
    name: StepName
    # What the answers are sent to. A page that names any other form is out of date.
    form: str | None = None
    questions: Sequence[Question] = ()
    # The chat has just ended against their will. The page never says why, which could name the arm.
    broke_off: bool = False


def is_token(text: str) -> bool:
    # Anything can arrive in an address, and PostgreSQL refuses some of it.
    return re.fullmatch(r"[\w-]{1,64}", text) is not None


def find(db: Session, token: str, *, lock: bool = False) -> Participant:
    participant = None
    if is_token(token):
        if lock:
            # Locked first and read afterwards, so that the joined rows are as fresh as this one.
            lock_rows(db, _TO_LOCK, token=token)
            db.expire_all()
        participant = db.scalars(_BY_TOKEN, {"token": token}).unique().first()
    if participant is None:
        raise NotFound(
            "We can't find your session",
            "Open the study's link again, and you will carry on where you left off.",
        )
    return participant


def action_for(participant: Participant) -> Action:
    return next_action(participant.plan.task, participant.events, participant.plan.limits)


def current_step(participant: Participant) -> Step:
    protocol, answers = participant.plan.protocol, participant.answers
    if participant.exit:
        return Step("exit")
    if participant.assignment is None:
        if "consent" not in answers:
            # Consent to a text that has since been amended is asked for again.
            edition = participant.version.edition
            asked = [FITTING, CONSENT] if protocol.pages.fitting == "asked" else [CONSENT]
            return Step("consent", "consent" if edition == 1 else f"consent-{edition}", asked)
        if not _understood(participant):
            tries = len(comprehension_tries(participant))
            return Step("instructions", f"comprehension-{tries + 1}", protocol.comprehension)
        if protocol.questionnaire and "questionnaire" not in answers:
            return Step("questionnaire", "questionnaire", protocol.questionnaire)
        return Step("waiting")
    task, events, limits = participant.plan.task, participant.events, participant.plan.limits
    match next_action(task, events, limits):
        case Greet() | Speak():
            return Step("chat")
        case Decide(decision=decision):
            # A task may also move on by itself, when the agent's moves bring no answer.
            unanswered = any(isinstance(last, Called) for last in events[-1:])
            broke_off = unanswered or cut_short(events, limits) is not None
            return Step("decision", "decision", [decision_question(decision)], broke_off)
        case End(reason=reason):
            broke_off = reason.is_policy_failure or (reason.cuts_short and not task.decision)
            return Step("survey", "survey", protocol.survey, broke_off)


def place_in_queue(db: Session, participant: Participant) -> int | None:
    """Return their place, 0 if they are not waiting, or None if it is time for `advance`."""
    if current_step(participant).name != "waiting":
        return 0
    place = waiting_room.place(db, participant)
    must_leave = waiting_room.is_overdue(participant) or _is_too_late(participant)
    return place if place and not must_leave else None


def note_activity(database: Database, participant: Participant) -> None:
    if not participant.exit and participant.idle_since < time.time() - IDLE_REFRESH_SECONDS:
        # A page that can be read must still open when the disk is full.
        with suppress(*UNAVAILABLE), database.write() as db:
            find(db, participant.token, lock=True).idle_since = time.time()


def comprehension_tries(participant: Participant) -> list[dict[str, Answer]]:
    return [form.answers for form in participant.forms if form.name.startswith("comprehension-")]


def submit(
    db: Session,
    participant: Participant,
    step: Step,
    answers: dict[str, Answer],
    signals: dict[str, Any],
) -> None:
    if step.name == "decision":
        amount, words = float(answers.get("amount") or 0), str(answers.get("answer", ""))
        participant.record(Decided(USER, amount, text=words), signals=signals)
    else:
        name = step.name if step.name == "consent" else step.form
        if step.name == "consent" and participant.plan.protocol.pages.fitting == "stated":
            # Kept with the consent itself, so that no later version can widen it.
            answers = answers | {FITTING.name: FITTING.choices[0]}
        participant.forms.append(Form(name=name, answers=answers, signals=signals))
    if step.name == "consent" and answers["consent"] != AGREE:
        leave(participant, Exit.NO_CONSENT)
    # From consent on they have begun, and a study that fills behind them lets them finish.
    elif step.name == "consent" and not participant.preview and is_full(db, participant.study):
        leave(participant, Exit.FULL)
    advance(db, participant)


def advance(db: Session, participant: Participant) -> None:
    """Do what follows from the latest record: assign, ask for a reply, or end the visit."""
    # All their changes then go in one flush, which costs more than its statements.
    with db.no_autoflush:
        _advance(db, participant)


def _advance(db: Session, participant: Participant) -> None:
    participant.idle_since = time.time()
    step = current_step(participant)
    if step.name == "instructions":
        if len(comprehension_tries(participant)) >= participant.plan.protocol.comprehension_tries:
            leave(participant, Exit.FAILED_COMPREHENSION)
        return
    if step.name == "waiting":
        _start_or_wait(db, participant)
    if participant.assignment is None or participant.exit:
        return

    if isinstance(action := action_for(participant), Greet):
        participant.record(Said(AGENT, action.text), signals={})
        action = action_for(participant)
    if not isinstance(action, Speak):
        participant.chat_slots = []
    if not (isinstance(action, Speak) and action.role == AGENT):
        participant.reply_job = None
    elif participant.reply_job is None:
        participant.reply_job = ReplyJob(**leases.new_lease(db.connection()))
    if isinstance(action, Speak):
        return
    has_answered = "survey" in participant.answers
    if isinstance(action, End) and (action.reason.is_missing_data or has_answered):
        leave(participant, _exit_after(action.reason))
    # As the chat ends, since someone whose chat failed may never send the survey.
    plan, events = participant.plan, participant.events
    has_just_ended = not (has_answered or isinstance(events[-1], Decided))
    if has_just_ended and failure_of(plan.task, events, plan.limits):
        pause_if_arm_keeps_failing(db, participant)


def _exit_after(reason: StopReason) -> Exit:
    if reason.is_missing_data:
        return Exit.TECHNICAL_FAILURE
    if reason.is_policy_failure:
        return Exit.POLICY_FAILURE
    return Exit.STOPPED_EARLY if reason is StopReason.STOPPED_EARLY else Exit.COMPLETED


def leave(participant: Participant, exit: Exit) -> None:
    participant.exit, participant.exited_at, participant.chat_slots = exit, time.time(), []
    plan = participant.plan
    if participant.assignment and plan.task.decision and plan.protocol.payment.decision == "bonus":
        # Whoever never reached the decision has given nothing away.
        given = sum(event.value for event in participant.events if isinstance(event, Decided))
        participant.bonus_cents = round(100 * (plan.task.decision.maximum - given))


def _is_too_late(participant: Participant) -> bool:
    return participant.study.status == Status.CLOSED and not participant.preview


def _start_or_wait(db: Session, participant: Participant) -> None:
    lifecycle.lock(db, participant.study)
    if _is_too_late(participant):
        leave(participant, Exit.FULL)
    elif not waiting_room.place(db, participant, lock=True):
        assign(db, participant)
        hold_slots(participant)
    elif waiting_room.is_overdue(participant):
        leave(participant, Exit.KEPT_WAITING)
    else:
        waiting_room.join(participant)


def _understood(participant: Participant) -> bool:
    questions = participant.plan.protocol.comprehension
    return any(
        not any(question.is_failed_by(answers[question.name]) for question in questions)
        for answers in comprehension_tries(participant)
    )

"""A rater's pages. Templates get only what a rater may see."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from app.ratings import assignments, raters
from app.ratings.assignments import next_transcript
from app.storage.tables import Rater, Rating, Status
from app.studies.records.counts import count
from app.studies.records.participant_rows import masked_events
from app.studies.records.ratings import (
    HOLD_MINUTES,
    RaterProgress,
    Transcript,
    may_be_released,
    rater_progress,
    transcripts,
    unanswered,
)
from app.studies.records.statuses import IN_PROGRESS
from app.web.context import Context
from app.web.forms import Fields
from app.web.pages import redirect, render
from study.common.files import digest
from study.dialogue.episode import spoken
from study.protocol.questions import Question, read_answers

router = APIRouter(prefix="/r/{token}")

# By the word that stands for each in an address.
NOTICES = {
    "repeated": "You had already rated that transcript. Your first answers stand.",
    "unneeded": "That transcript no longer needs your rating, so those answers were not saved.",
    "amended": "The researcher changed the questions while your page was open. Check your "
    "answers, then send them again.",
}


@router.get("")
def show_instructions(token: str, services: Context) -> Response:
    """This takes no transcript, since mail and chat programs open links by themselves."""
    with services.database.read() as db:
        rater = raters.find(db, token)
        protocol = rater.study.current.plan.protocol
        return render(
            "participant/rater/instructions.html",
            instructions=protocol.rating_instructions,
            questions=protocol.ratings,
            hold_minutes=HOLD_MINUTES,
            **_frame(rater, _progress(db, rater)),
        )


@router.get("/next")
def show_transcript(token: str, services: Context, notice: str = "") -> Response:
    # The choice reads the whole study, so it is made before the write, which participants may be
    # queueing behind. If another rater takes the place in between, it is made again.
    while True:
        with services.database.read() as db:
            rater = raters.find(db, token)
            study, protocol = rater.study, rater.study.current.plan.protocol
            pool = transcripts(db, study)
            chosen = next_transcript(pool, seed=study.seed, rater_id=rater.id, protocol=protocol)
            if chosen is None:
                chatting = count(db, study).assigned[IN_PROGRESS]
                return _done_page(rater, pool, in_progress=chatting, notice=notice)
            progress = rater_progress(pool, rater, protocol)
        with services.database.write() as db:
            rater = raters.find(db, token, lock=True)
            if rating := assignments.hold(
                db, rater, assignments.in_hand(db, rater) or chosen.participant_id
            ):
                return _transcript_page(rating, progress, notice=notice)


@router.post("/ratings/{key}/{wording}")
def submit_rating(
    token: str, key: str, wording: str, fields: Fields, services: Context
) -> Response:
    with services.database.write() as db:
        rater = raters.find(db, token, lock=True)
        onward = f"{raters.address(rater)}/next"
        participant_id = assignments.shown_under(db, rater, key)
        if participant_id is None:
            return redirect(f"{onward}?notice=unneeded")
        if (rating := assignments.hold(db, rater, participant_id)) is None:
            rated = assignments.own_rating(db, rater, participant_id)
            return redirect(f"{onward}?notice={'repeated' if rated else 'unneeded'}")

        questions = unanswered(rating, rater.study.current.plan.protocol)
        if wording != _wording(questions):
            return _transcript_page(
                rating, _progress(db, rater), status=409, typed=fields, notice="amended"
            )
        answers, errors = read_answers(questions, fields)
        if errors:
            return _transcript_page(
                rating, _progress(db, rater), status=422, typed=fields, errors=errors
            )
        assignments.answer(rating, answers)
    return redirect(onward)


@router.get("/ratings/{key}/{wording}")
def reopen_form(token: str, services: Context) -> Response:
    """A browser may restore the address of a form that was shown again with errors."""
    with services.database.read() as db:
        return redirect(f"{raters.address(raters.find(db, token))}/next")


def _progress(db: Session, rater: Rater) -> RaterProgress:
    return rater_progress(transcripts(db, rater.study), rater, rater.study.current.plan.protocol)


def _wording(questions: Sequence[Question]) -> str:
    """Return a mark of the questions, by which a form shows that it asked the present ones."""
    return digest([question.model_dump(mode="json") for question in questions])[:12]


def _transcript_page(
    rating: Rating,
    progress: RaterProgress,
    *,
    status: int = 200,
    notice: str = "",
    typed: Mapping[str, str] | None = None,
    errors: Mapping[str, str] | None = None,
) -> Response:
    rater, participant = rating.rater, rating.participant
    assert participant.assignment
    protocol = rater.study.current.plan.protocol
    questions = unanswered(rating, protocol)
    key = assignments.form_key(rater, participant.pseudonym)
    events = masked_events(participant, participant.events)
    return render(
        "participant/rater/transcript.html",
        status=status,
        action=f"{raters.address(rater)}/ratings/{key}/{_wording(questions)}",
        instructions=protocol.rating_instructions,
        brief=participant.plan.scenario(participant.assignment.scenario).brief,
        messages=[(said.role, said.text) for said in spoken(events)],
        questions=questions,
        rated_before=rating.answers is not None,
        typed=typed or {},
        errors=errors or {},
        **_frame(rater, progress, notice),
    )


def _done_page(
    rater: Rater, pool: Sequence[Transcript], *, in_progress: int, notice: str
) -> Response:
    study, protocol = rater.study, rater.study.current.plan.protocol
    people_may_come = study.status != Status.CLOSED or bool(in_progress)
    return render(
        "participant/rater/done.html",
        more_may_come=people_may_come or may_be_released(pool, rater, protocol),
        **_frame(rater, rater_progress(pool, rater, protocol), notice),
    )


def _frame(rater: Rater, progress: RaterProgress, notice: str = "") -> dict[str, Any]:
    return {
        "here": raters.address(rater),
        # The protocol's own title may give away the hypothesis.
        "study_title": rater.study.current.plan.protocol.pages.title,
        "pilot": rater.study.is_pilot,
        "progress": progress,
        "notice": NOTICES.get(notice),
    }

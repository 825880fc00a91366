"""A rater's pages. Templates get only what a rater may see."""

from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from app.participants.chat import transcript
from app.ratings import assignments, raters
from app.ratings.assignments import RaterProgress, next_transcript, rater_progress
from app.storage.tables import Rater, Rating
from app.studies.records.participant_rows import masked_events
from app.studies.records.ratings import HOLD_MINUTES, transcripts, unanswered
from app.web.context import Context
from app.web.forms import Fields
from app.web.pages import redirect, render
from study.protocol.questions import read_answers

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
        questions, progress = rater.study.current.plan.protocol.ratings, _progress(db, rater)
        return _page(
            rater, progress, "instructions", questions=questions, hold_minutes=HOLD_MINUTES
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
            progress = rater_progress(pool, rater)
            if chosen is None:
                more = assignments.more_may_come(db, pool, rater)
                return _page(rater, progress, "done", more_may_come=more, notice=notice)
        with services.database.write() as db:
            if rating := assignments.hold_next(db, raters.find(db, token, lock=True), chosen):
                return _transcript_page(rating, progress, notice=notice)


@router.post("/ratings/{key}/{wording}")
def submit_rating(
    token: str, key: str, wording: str, fields: Fields, services: Context
) -> Response:
    with services.database.write() as db:
        rater = raters.find(db, token, lock=True)
        if isinstance(rating := assignments.hold_again(db, rater, key), str):
            return redirect(f"{raters.address(rater)}/next?notice={rating}")
        questions = unanswered(rating, rater.study.current.plan.protocol)
        if wording != assignments.questions_stamp(questions):
            return _transcript_page(
                rating, _progress(db, rater), status=409, typed=fields, notice="amended"
            )
        answers, errors = read_answers(questions, fields)
        if errors:
            return _transcript_page(rating, _progress(db, rater), typed=fields, errors=errors)
        assignments.answer(rating, answers)
    return redirect(f"{raters.address(rater)}/next")


@router.get("/ratings/{key}/{wording}")
def reopen_form(token: str, services: Context) -> Response:
    """A browser may restore the address of a form that was shown again with errors."""
    with services.database.read() as db:
        return redirect(f"{raters.address(raters.find(db, token))}/next")


def _progress(db: Session, rater: Rater) -> RaterProgress:
    return rater_progress(transcripts(db, rater.study), rater)


def _transcript_page(rating: Rating, progress: RaterProgress, **context: Any) -> Response:
    rater, participant = rating.rater, rating.participant
    assert participant.assignment
    questions = unanswered(rating, rater.study.current.plan.protocol)
    key = assignments.form_key(rater, participant.pseudonym)
    events = masked_events(participant, participant.events)
    return _page(
        rater,
        progress,
        "transcript",
        action=f"{raters.address(rater)}/ratings/{key}/{assignments.questions_stamp(questions)}",
        brief=participant.plan.scenario(participant.assignment.scenario).brief,
        messages=transcript.of(participant, events).values(),
        left_in_mid_reply=transcript.left_in_mid_reply(participant),
        questions=questions,
        rated_before=rating.answers is not None,
        **context,
    )


def _page(
    rater: Rater, progress: RaterProgress, template: str, *, notice: str = "", **context: Any
) -> Response:
    protocol = rater.study.current.plan.protocol
    return render(
        f"participant/rater/{template}.html",
        here=raters.address(rater),
        # The protocol's own title may give away the hypothesis.
        study_title=protocol.pages.title,
        instructions=protocol.rating_instructions,
        pilot=rater.study.is_pilot,
        progress=progress,
        notice=NOTICES.get(notice),
        **context,
    )

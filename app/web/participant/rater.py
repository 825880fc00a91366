from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from app.ratings import assignments, raters
from app.ratings.assignments import next_transcript
from app.storage.tables import Rater
from app.studies.records.counts import count
from app.studies.records.ratings import RaterProgress, rater_progress, transcripts, unanswered
from app.studies.records.statuses import IN_PROGRESS
from app.web.context import Context
from app.web.pages import Fields, redirect
from app.web.participant import rater_views
from study.protocol.questions import read_answers

router = APIRouter(prefix="/r/{token}")


@router.get("")
def show_instructions(token: str, services: Context) -> Response:
    """This takes no transcript, since mail and chat programs open links by themselves."""
    with services.database.read() as db:
        rater = raters.find(db, token)
        return rater_views.instructions_page(rater, transcripts(db, rater.study))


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
                return rater_views.done_page(rater, pool, in_progress=chatting, notice=notice)
            progress = rater_progress(pool, rater, protocol)
        with services.database.write() as db:
            rater = raters.find(db, token, lock=True)
            if rating := assignments.hold(
                db, rater, assignments.in_hand(db, rater) or chosen.participant_id
            ):
                return rater_views.transcript_page(rating, progress, notice=notice)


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
        if wording != rater_views.wording(questions):
            return rater_views.transcript_page(
                rating, _progress(db, rater), status=409, typed=fields, notice="amended"
            )
        answers, errors = read_answers(questions, fields)
        if errors:
            return rater_views.transcript_page(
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

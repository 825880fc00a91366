"""Renders a rater's pages. Templates get only what a rater may see."""

from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import Response

from app.ratings.assignments import form_key
from app.ratings.raters import address
from app.storage.tables import Rater, Rating, Status
from app.studies.records.participant_rows import masked_events
from app.studies.records.ratings import (
    HOLD_MINUTES,
    RaterProgress,
    Transcript,
    may_be_released,
    rater_progress,
    unanswered,
)
from app.web.pages import render
from study.common.files import digest
from study.dialogue.episode import spoken
from study.protocol.questions import Question

# By the word that stands for each in an address.
NOTICES = {
    "repeated": "You had already rated that transcript. Your first answers stand.",
    "unneeded": "That transcript no longer needs your rating, so those answers were not saved.",
    "amended": "The researcher changed the questions while your page was open. Check your "
    "answers, then send them again.",
}


def wording(questions: Sequence[Question]) -> str:
    """Return a mark of the questions, by which a form shows that it asked the present ones."""
    return digest([question.model_dump(mode="json") for question in questions])[:12]


def instructions_page(rater: Rater, pool: Sequence[Transcript]) -> Response:
    protocol = rater.study.current.plan.protocol
    return render(
        "participant/rater/instructions.html",
        instructions=protocol.rating_instructions,
        questions=protocol.ratings,
        hold_minutes=HOLD_MINUTES,
        **_frame(rater, rater_progress(pool, rater, protocol)),
    )


def transcript_page(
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
    key = form_key(rater, participant.pseudonym)
    events = masked_events(participant, participant.events)
    return render(
        "participant/rater/transcript.html",
        status=status,
        action=f"{address(rater)}/ratings/{key}/{wording(questions)}",
        instructions=protocol.rating_instructions,
        brief=participant.plan.scenario(participant.assignment.scenario).brief,
        messages=[(said.role, said.text) for said in spoken(events)],
        questions=questions,
        rated_before=rating.answers is not None,
        typed=typed or {},
        errors=errors or {},
        **_frame(rater, progress, notice),
    )


def done_page(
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
        "here": address(rater),
        # The protocol's own title may give away the hypothesis.
        "study_title": rater.study.current.plan.protocol.pages.title,
        "pilot": rater.study.is_pilot,
        "progress": progress,
        "notice": NOTICES.get(notice),
    }

"""Puts a transcript before a rater, and stores their answers.

The caller locks the rater, which queues that rater's tabs. Then one participant is locked, which
queues other raters and a withdrawal. The study is never locked, so enrolment does not wait.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.storage.tables import Participant, Rater, Rating, Status
from app.studies.records.counts import count
from app.studies.records.ratings import Transcript, may_rate, places_taken, unanswered
from app.studies.records.statuses import IN_PROGRESS
from study.common.files import digest
from study.protocol.questions import Answer, Question
from study.protocol.schema import Protocol


def form_key(rater: Rater, pseudonym: str) -> str:
    """Name a transcript in a way that tells the rater nothing, and means nothing to another."""
    return digest([rater.study.seed, "rating form", rater.id, pseudonym])[:24]


def questions_stamp(questions: Sequence[Question]) -> str:
    """Return a mark of the questions, by which a form shows that it asked the present ones."""
    return digest([question.model_dump(mode="json") for question in questions])[:12]


def hold_next(db: Session, rater: Rater, chosen: Transcript) -> Rating | None:
    """Hold the chosen transcript, unless another tab has meanwhile been shown one."""
    shown = select(Rating.participant_id).filter_by(rater_id=rater.id)
    unrated = db.scalar(shown.where(Rating.answers.is_(None)))
    return _hold(db, rater, unrated or chosen.participant_id)


def hold_again(db: Session, rater: Rater, key: str) -> Rating | Literal["repeated", "unneeded"]:
    """Hold the transcript that a form was about, or say why its answers are not wanted."""
    shown = select(Participant.id, Participant.pseudonym).join(Rating).filter_by(rater_id=rater.id)
    for participant_id, pseudonym in db.execute(shown).all():
        if form_key(rater, pseudonym) == key:
            if rating := _hold(db, rater, participant_id):
                return rating
            own = select(Rating).filter_by(rater_id=rater.id, participant_id=participant_id)
            return "repeated" if db.scalar(own) else "unneeded"
    return "unneeded"


def _hold(db: Session, rater: Rater, participant_id: int) -> Rating | None:
    """Take or renew the rater's place on a transcript. Return None if it has none for them."""
    locked = select(Participant.withdrawn_at).filter_by(id=participant_id)
    withdrawn = db.scalar(locked.with_for_update(key_share=True))
    ratings = db.scalars(select(Rating).filter_by(participant_id=participant_id)).all()
    own = next((rating for rating in ratings if rating.rater_id == rater.id), None)
    if withdrawn or not may_rate(rater.id, ratings, rater.study.current.plan.protocol):
        if own and own.answers is None:
            db.delete(own)
        return None
    if own is None:
        own = Rating(participant_id=participant_id, rater_id=rater.id)
        db.add(own)
    if own.answers is None:
        own.shown_at = time.time()
    db.flush()
    return own


def answer(rating: Rating, answers: Mapping[str, Answer]) -> None:
    rating.answers = {**answers, **(rating.answers or {})}
    rating.answered_at = time.time()


def next_transcript(
    pool: Sequence[Transcript], *, seed: str, rater_id: int, protocol: Protocol
) -> Transcript | None:
    available = [one for one in pool if may_rate(rater_id, one.ratings, protocol)]
    # The one before them comes first. Those with a new question follow, in the order first met.
    begun = {
        (own.answers is not None, own.id): one
        for one in available
        if (own := one.rating_by(rater_id))
    }
    if begun:
        return begun[min(begun)]
    if not available:
        return None

    def draw(*key: object) -> str:
        return digest([seed, "ratings", rater_id, *key])

    # Permuted blocks: an arm's nth transcript waits until every other arm has had its turn.
    seen = Counter(
        one.arm for one in pool if (own := one.rating_by(rater_id)) and own.answers is not None
    )
    arm = min({one.arm for one in available}, key=lambda arm: (seen[arm], draw(seen[arm], arm)))
    # Fewest raters first, so that as many participants as possible have an outcome.
    return min(
        (one for one in available if one.arm == arm),
        key=lambda one: (places_taken(one.ratings), draw(one.pseudonym)),
    )


@dataclass(frozen=True)
class RaterProgress:
    rated: int
    # Other raters may yet take some of these.
    available: int
    last_rated_at: float | None


def rater_progress(pool: Sequence[Transcript], rater: Rater) -> RaterProgress:
    protocol = rater.study.current.plan.protocol
    own = [rating for one in pool if (rating := one.rating_by(rater.id))]
    return RaterProgress(
        rated=sum(one.answers is not None and not unanswered(one, protocol) for one in own),
        available=sum(may_rate(rater.id, one.ratings, protocol) for one in pool),
        last_rated_at=max((one.answered_at for one in own if one.answered_at), default=None),
    )


def more_may_come(db: Session, pool: Sequence[Transcript], rater: Rater) -> bool:
    """Whether people may yet finish a chat, or another rater walk away from a transcript."""
    study, protocol = rater.study, rater.study.current.plan.protocol
    if study.status != Status.CLOSED or count(db, study).assigned[IN_PROGRESS]:
        return True
    answered = ([rating for rating in one.ratings if rating.answers] for one in pool)
    return any(may_rate(rater.id, ratings, protocol) for ratings in answered)

"""Puts a transcript before a rater, and stores their answers.

The caller locks the rater, which queues that rater's tabs. Then one participant is locked, which
queues other raters and a withdrawal. The study is never locked, so enrolment does not wait.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.storage.tables import Participant, Rater, Rating
from app.studies.records.ratings import Transcript, may_rate, places_taken
from study.common.files import digest
from study.protocol.questions import Answer
from study.protocol.schema import Protocol


def form_key(rater: Rater, pseudonym: str) -> str:
    """Name a transcript in a way that tells the rater nothing, and means nothing to another."""
    return digest([rater.study.seed, "rating form", rater.id, pseudonym])[:24]


def shown_under(db: Session, rater: Rater, key: str) -> int | None:
    """Return the id of the participant whose transcript a form was about."""
    shown = select(Participant.id, Participant.pseudonym).join(Rating).filter_by(rater_id=rater.id)
    return next(
        (one.id for one in db.execute(shown) if form_key(rater, one.pseudonym) == key), None
    )


def own_rating(db: Session, rater: Rater, participant_id: int) -> Rating | None:
    return db.scalar(select(Rating).filter_by(rater_id=rater.id, participant_id=participant_id))


def hold(db: Session, rater: Rater, participant_id: int) -> Rating | None:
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


def in_hand(db: Session, rater: Rater) -> int | None:
    """Return the id of the participant whose transcript the rater was shown and has not rated."""
    shown = select(Rating.participant_id).filter_by(rater_id=rater.id)
    return db.scalar(shown.where(Rating.answers.is_(None)))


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

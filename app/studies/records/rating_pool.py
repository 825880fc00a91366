"""The transcripts that can be rated, and who has a place on each."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import exists, select
from sqlalchemy.orm import Session, selectinload

from app.participants.journey import action_for
from app.storage.tables import Assignment, EventRecord, Participant, Rater, Rating, Study
from app.studies.records.exits import Exit
from study.dialogue.episode import AGENT
from study.dialogue.loop import Decide, End
from study.protocol.questions import Question
from study.protocol.schema import Protocol

HOLD_MINUTES = 30


@dataclass(frozen=True)
class Transcript:
    participant_id: int
    pseudonym: str
    arm: str
    ratings: Sequence[Rating]

    def rating_by(self, rater_id: int) -> Rating | None:
        return next((rating for rating in self.ratings if rating.rater_id == rater_id), None)


def transcripts(db: Session, study: Study) -> list[Transcript]:
    if study.simulated:
        return []
    real = (
        Participant.study_id == study.id,
        ~Participant.preview,
        Participant.unrecognised_at.is_(None),
    )
    agent_spoke = exists().where(
        EventRecord.participant_id == Participant.id,
        EventRecord.event["role"].as_string() == AGENT,
        EventRecord.event["kind"].as_string() == "said",
        EventRecord.event["text"].as_string() != "",
        # A fixed greeting is the same in every arm.
        EventRecord.position >= (1 if study.current.plan.task.greeting else 0),
    )
    candidates = (
        select(Participant.id, Participant.pseudonym, Assignment.arm, Participant.exit)
        .join(Assignment)
        .where(*real, Participant.withdrawn_at.is_(None), agent_spoke)
    )
    # An exit says how the chat ended, so only those with none need their events read.
    unfinished = select(Participant).join(Assignment).where(*real, Participant.exit.is_(None))
    past_the_chat = {
        participant.id
        for participant in db.scalars(unfinished.options(selectinload(Participant.records)))
        if _chat_has_ended(participant)
    }
    ratings = defaultdict(list)
    for rating in db.scalars(select(Rating).join(Participant).where(*real)):
        ratings[rating.participant_id].append(rating)
    return [
        Transcript(participant_id, pseudonym, arm, ratings[participant_id])
        for participant_id, pseudonym, arm, exit in db.execute(candidates)
        if (Exit(exit).fills_place if exit else participant_id in past_the_chat)
    ]


def unanswered(rating: Rating, protocol: Protocol) -> list[Question]:
    """Return every question at first, and later any that an amendment has added."""
    return [
        question for question in protocol.ratings if question.name not in (rating.answers or {})
    ]


def is_held(rating: Rating) -> bool:
    return rating.answers is None and rating.shown_at > time.time() - 60 * HOLD_MINUTES


def places_taken(ratings: Sequence[Rating]) -> int:
    return sum(rating.answers is not None or is_held(rating) for rating in ratings)


def may_rate(rater_id: int, ratings: Sequence[Rating], protocol: Protocol) -> bool:
    """Whether the transcript with these ratings has a question and a place for this rater."""
    if not protocol.ratings:
        return False
    own = next((rating for rating in ratings if rating.rater_id == rater_id), None)
    if own and own.answers is not None:
        return bool(unanswered(own, protocol))
    if own and is_held(own):
        # Their place is safe, unless an amendment has since asked for fewer raters.
        ratings = [rating for rating in ratings if rating.answers is not None]
    return places_taken(ratings) < protocol.raters_per_transcript


def _chat_has_ended(participant: Participant) -> bool:
    action = action_for(participant)
    return (
        not action.reason.is_missing_data if isinstance(action, End) else isinstance(action, Decide)
    )


@dataclass(frozen=True)
class RaterProgress:
    rated: int
    # Other raters may yet take some of these.
    available: int
    last_rated_at: float | None


@dataclass(frozen=True)
class Coverage:
    transcripts: int
    fully_rated: int
    ratings: int
    wanted: int


def rater_progress(pool: Sequence[Transcript], rater: Rater, protocol: Protocol) -> RaterProgress:
    own = [rating for one in pool if (rating := one.rating_by(rater.id))]
    return RaterProgress(
        rated=sum(one.answers is not None and not unanswered(one, protocol) for one in own),
        available=sum(may_rate(rater.id, one.ratings, protocol) for one in pool),
        last_rated_at=max((one.answered_at for one in own if one.answered_at), default=None),
    )


def coverage(pool: Sequence[Transcript], protocol: Protocol) -> Coverage:
    each = protocol.raters_per_transcript
    counts = [
        min(each, sum(not unanswered(rating, protocol) for rating in one.ratings)) for one in pool
    ]
    return Coverage(len(pool), counts.count(each), sum(counts), each * len(pool))


def may_be_released(pool: Sequence[Transcript], rater: Rater, protocol: Protocol) -> bool:
    """Whether a transcript would come to this rater if those who have it now walked away."""
    return any(
        may_rate(rater.id, [rating for rating in one.ratings if rating.answers], protocol)
        for one in pool
    )

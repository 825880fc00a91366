"""The transcripts that can be rated, who has a place on each, and the ratings as tidy rows."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import exists, select
from sqlalchemy.orm import Session, selectinload

from app.storage.tables import Assignment, EventRecord, Participant, Rater, Rating, Study
from app.studies.records.statuses import Exit
from study.common.spreadsheets import csv_text
from study.dialogue.episode import AGENT
from study.dialogue.loop import next_action
from study.dialogue.task import Decide, End
from study.protocol.questions import Question
from study.protocol.schema import Protocol
from study.reports.agreement import RATING_KEYS, answer_column

HOLD_MINUTES = 30


@dataclass(frozen=True)
class Transcript:
    participant_id: int
    pseudonym: str
    arm: str
    ratings: Sequence[Rating]

    def rating_by(self, rater_id: int) -> Rating | None:
        return next((rating for rating in self.ratings if rating.rater_id == rater_id), None)


def raters_of(db: Session, study: Study) -> dict[str, Rater]:
    """Return raters by the names that logs and exports use, since a label may name a person."""
    found = db.scalars(select(Rater).filter_by(study_id=study.id).order_by(Rater.id))
    return {f"rater-{number}": rater for number, rater in enumerate(found, 1)}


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
    action = next_action(participant.plan.task, participant.events, participant.plan.limits)
    return (
        not action.reason.is_missing_data if isinstance(action, End) else isinstance(action, Decide)
    )


@dataclass(frozen=True)
class Coverage:
    transcripts: int
    fully_rated: int
    ratings: int
    wanted: int


def coverage(pool: Sequence[Transcript], protocol: Protocol) -> Coverage:
    each = protocol.raters_per_transcript
    counts = [
        min(each, sum(not unanswered(rating, protocol) for rating in one.ratings)) for one in pool
    ]
    return Coverage(len(pool), counts.count(each), sum(counts), each * len(pool))


def rating_columns(study: Study) -> list[str]:
    """A question that an amendment removed keeps its column."""
    return [*RATING_KEYS, *map(answer_column, _question_names(study))]


def rating_rows(
    db: Session, study: Study, given: Iterable[tuple[str, int, Any]] | None = None
) -> list[dict[str, Any]]:
    """Return a row for each rater of each transcript, with the answers as given, not recoded.

    `given` has a pseudonym, a rater's id and the answers of each. By default it is all so far.
    """
    names = {rater.id: name for name, rater in raters_of(db, study).items()}
    questions = _question_names(study)
    if given is None:
        stored = select(Participant.pseudonym, Rating.rater_id, Rating.answers).join(Rating)
        given = db.execute(stored.where(Participant.study_id == study.id)).all()
    return [
        {"participant": pseudonym, "rater": names[rater_id]}
        | {answer_column(name): answers.get(name) for name in questions}
        # The order of rating would show each rater's blocks, and so which share an arm.
        for pseudonym, rater_id, answers in sorted(given, key=lambda one: one[:2])
        if answers
    ]


def labelled_csv(db: Session, study: Study) -> str:
    labels = {name: rater.label for name, rater in raters_of(db, study).items()}
    rows = [row | {"rater": labels[row["rater"]]} for row in rating_rows(db, study)]
    return csv_text(rating_columns(study), rows)


def _question_names(study: Study) -> list[str]:
    protocols = [version.plan.protocol for version in study.registered_versions or [study.current]]
    return list({question.name: None for protocol in protocols for question in protocol.ratings})

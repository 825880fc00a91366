"""Fixes a closed study's data for its primary analysis, before anyone sees an outcome by arm."""

from collections import defaultdict
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.storage.audit import SYSTEM, log
from app.storage.database import Database
from app.storage.tables import (
    Assignment,
    DataLock,
    EventRecord,
    Form,
    LockedVisit,
    Participant,
    Rating,
    Status,
    Study,
)
from app.studies import lifecycle
from app.studies.records.ratings import coverage, transcripts
from app.studies.records.statuses import IN_PROGRESS, status_column
from study.common.errors import UserError
from study.common.formatting import counted, listed

LOCKED = "locked the data"


@dataclass(frozen=True)
class Outstanding:
    """What a study's lock waits for."""

    in_progress: int
    ratings: int

    def __bool__(self) -> bool:
        return bool(self.in_progress or self.ratings)

    def __str__(self) -> str:
        parts = {
            f"{counted(self.in_progress, 'participant')} in progress": self.in_progress,
            counted(self.ratings, "missing rating"): self.ratings,
        }
        return listed([part for part, number in parts.items() if number])


def outstanding(db: Session, study: Study) -> Outstanding:
    protocol = study.current.plan.protocol
    in_progress = (
        select(func.count(Participant.id))
        .join(Assignment)
        .where(Participant.study_id == study.id, ~Participant.preview)
        .where(status_column(db, study) == IN_PROGRESS)
    )
    people = db.scalars(in_progress).one()
    rated = coverage(transcripts(db, study) if protocol.ratings else [], protocol)
    return Outstanding(people, rated.wanted - rated.ratings)


def close(db: Session, study: Study, *, actor: str) -> None:
    lifecycle.move(db, study, Status.CLOSED, actor=actor)
    if _is_due(db, study):
        lock_data(db, study, actor=actor)


def lock_data(db: Session, study: Study, *, actor: str) -> None:
    lifecycle.lock(db, study)
    if study.status != Status.CLOSED:
        raise UserError(
            f"The study {study.name!r} is {study.status}. Close it before you lock its data."
        )
    if study.locked:
        return
    waiting = outstanding(db, study)
    deviation = f"A researcher locked the data early, with {waiting}." if waiting else ""
    db.add_all(_visits(db, study))
    study.data_lock = DataLock(version=study.current, deviation=deviation)
    log(db, study, actor, LOCKED, deviation)


def lock_finished_studies(database: Database) -> None:
    """Call it before showing whether a study is masked, since no server may have been running."""
    with database.read() as db:
        closed = select(Study).filter_by(status=Status.CLOSED).where(~Study.data_lock.has())
        due = [study.name for study in db.scalars(closed) if _is_due(db, study)]
    for name in due:
        with database.write() as db:
            lifecycle.lock(db, study := lifecycle.find(db, name))
            if _is_due(db, study):
                lock_data(db, study, actor=SYSTEM)


def _is_due(db: Session, study: Study) -> bool:
    return not study.locked and not outstanding(db, study)


def _visits(db: Session, study: Study) -> list[LockedVisit]:
    real = (Participant.study_id == study.id) & ~Participant.preview
    ratings: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)
    for rating in db.scalars(select(Rating).join(Participant).where(real)):
        if rating.answers:
            ratings[rating.participant_id][str(rating.rater_id)] = list(rating.answers)
    forms, events = (
        select(func.count()).where(table.participant_id == Participant.id).scalar_subquery()
        for table in (Form, EventRecord)
    )
    # One statement, so that someone who is finishing just now is seen wholly before or after.
    people = select(Participant.id, status_column(db, study), forms, events).where(real)
    return [
        LockedVisit(participant_id=id, status=status, forms=sent, events=said, ratings=ratings[id])
        for id, status, sent, said in db.execute(people)
    ]

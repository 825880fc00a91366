"""The record of who changed, unblinded or downloaded what. Nothing edits or deletes it."""

from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from app.storage.tables import LogEntry, Study

# Actors that are not accounts.
SYSTEM, COMMAND_LINE, PARTICIPANT = "sim2human", "command line", "participant"


def log(db: Session, study: Study | None, actor: str, action: str, detail: str = "") -> None:
    db.add(LogEntry(study=study, actor=actor, action=action, detail=detail))


def latest(db: Session, study: Study, *actions: str) -> LogEntry | None:
    matching = select(LogEntry).where(LogEntry.study_id == study.id, LogEntry.action.in_(actions))
    return db.scalar(matching.order_by(LogEntry.id.desc()).limit(1))


def entries(db: Session, study: Study, action: str) -> list[LogEntry]:
    matching = select(LogEntry).filter_by(study_id=study.id, action=action)
    return list(db.scalars(matching.order_by(LogEntry.id)))


def newest_first(db: Session, study: Study | None, *, skip: int, most: int) -> list[LogEntry]:
    """Return part of a study's log, or with None part of everything."""
    query = select(LogEntry).order_by(LogEntry.id.desc()).options(joinedload(LogEntry.study))
    if study:
        query = query.filter_by(study_id=study.id)
    return list(db.scalars(query.offset(skip).limit(most)))

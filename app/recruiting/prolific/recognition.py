"""Whether Prolific knows the people who came with its ids. Anyone can type such a link."""

import time
from collections.abc import Collection

from sqlalchemy import ColumnElement, Select, func, select, update
from sqlalchemy.orm import Session

from app.recruiting.prolific.context import RECRUITER, people
from app.storage.audit import log
from app.storage.recruiting_tables import Listing, Submission
from app.storage.tables import Participant, Study
from study.common.spreadsheets import csv_text


def entrants(study: Study) -> Select[Participant]:
    """Select everyone who claims to have come from Prolific."""
    return select(Participant).filter_by(study_id=study.id, preview=False, recruiter=RECRUITER)


def has_entrants(db: Session, study: Study) -> bool:
    """Whether anyone has come from Prolific. A new draft could neither admit nor pay them."""
    return db.scalar(entrants(study).limit(1)) is not None


def unchecked(db: Session, study: Study) -> int:
    """Return how many people have an arm, and have not been looked for on Prolific yet."""
    listing = db.get(Listing, study.id)
    if study.simulated or (listing and listing.forgotten):
        return 0
    waiting = entrants(study).where(
        Participant.assignment.has(), Participant.unrecognised_at.is_(None), ~_is_listed(study)
    )
    return db.scalars(waiting.with_only_columns(func.count(Participant.id))).one()


def unrecognised(db: Session, study: Study) -> int:
    marked = entrants(study).with_only_columns(func.count(Participant.unrecognised_at))
    return db.scalars(marked).one()


def key_csv(db: Session, study: Study) -> str:
    """Return the key from pseudonyms to Prolific's ids."""
    rows = [
        {
            "participant": one.pseudonym,
            "prolific_pid": one.prolific_pid,
            "submission": one.prolific_submission,
        }
        for one in db.scalars(entrants(study).order_by(Participant.pseudonym))
        if one.prolific_submission
    ]
    return csv_text(["participant", "prolific_pid", "submission"], rows)


def mark(db: Session, study: Study, looked_for: Collection[int], *, actor: str) -> None:
    """Mark those of `looked_for` who have no stored submission, and unmark whoever has one.

    This locks participants' rows, so the caller must not hold the study's lock.
    """
    marked = Participant.unrecognised_at.is_not(None)
    ids = entrants(study).with_only_columns(Participant.id)
    unknown = set(db.scalars(ids.where(~marked, ~_is_listed(study)))).intersection(looked_for)
    found = set(db.scalars(ids.where(marked, _is_listed(study))))
    for chosen, at, action in (
        (unknown, time.time(), "marked as not on Prolific"),
        (found, None, "found on Prolific after all"),
    ):
        if chosen:
            to_change = update(Participant).where(Participant.id.in_(chosen))
            db.execute(to_change.values(unrecognised_at=at))
            log(db, study, actor, action, people(len(chosen)))


def _is_listed(study: Study) -> ColumnElement[bool]:
    # By the person's id, since one person can have several submissions.
    listed = select(Submission.prolific_pid).filter_by(study_id=study.id)
    return Participant.prolific_pid.in_(listed)

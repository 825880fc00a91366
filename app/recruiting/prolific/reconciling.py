"""Keeps our copy of Prolific's records fresh. It may pause or stop a study, and never spends."""

import logging
import time
from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import select, update
from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer
from app.recruiting.prolific import publishing, recognition, statuses
from app.recruiting.prolific.api import DENIALS, Prolific, RemoteSubmission
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.context import ProlificContext, listed, open_listing, remember
from app.storage.audit import SYSTEM
from app.storage.database import Database
from app.storage.recruiting_tables import Listing, Submission
from app.storage.tables import Participant, Status, Study
from app.studies import lifecycle
from study.common.errors import UserError
from study.dialogue.model import storable

logger = logging.getLogger(__name__)

POLL_SECONDS, POLL_SECONDS_WHEN_OVER = 60, 3600
LEAST_GAP_SECONDS = 5


def check(context: ProlificContext) -> None:
    """Read the study and all its submissions afresh."""
    prolific_id, began = context.prolific_id(), time.time()
    try:
        remote = context.prolific.study(prolific_id)
        with context.write() as (db, study):
            remember(open_listing(db, study), remote)
            is_open = study.status == Status.OPEN
        # Before the submissions, which take longer. An open study waits for them, since made-up
        # ids may be what has filled it.
        trouble = None if is_open else _pause_or_stop(context)
        try:
            _read_submissions(context, prolific_id, began)
        finally:
            if is_open:
                trouble = _pause_or_stop(context)
    except ProlificError as error:
        with context.write() as (db, study):
            open_listing(db, study).check_error = str(error)
        raise
    with context.write() as (db, study):
        open_listing(db, study).check_error = trouble


def check_soon(listing: Listing) -> None:
    listing.check_due_at = min(listing.check_due_at, listing.checked_at + LEAST_GAP_SECONDS)


def tend(database: Database, prolific: Prolific, local: LocalServer) -> None:
    """Check each study whose turn has come. Of several workers, one gets the turn."""
    if not prolific.connected:
        return
    with database.read() as db:
        managed = select(Listing).where(Listing.prolific_id.is_not(None), ~Listing.forgotten)
        listings = db.scalars(managed).all()
        due = [(one, _interval(one)) for one in listings if _is_due(db, one, local)]
    for listing, interval in due:
        turn = update(Listing).filter_by(
            study_id=listing.study_id, check_due_at=listing.check_due_at
        )
        with database.write() as db:
            taken = turn.values(check_due_at=time.time() + interval).returning(Listing.study_id)
            ours = db.scalar(taken) is not None
        if ours:
            try:
                check(ProlificContext(database, prolific, local, listing.study_id, SYSTEM))
            except UserError as error:
                logger.warning("Prolific could not be checked: %s", error)


def _is_due(db: Session, listing: Listing, local: LocalServer) -> bool:
    if listing.check_due_at <= time.time():
        return True
    return not listing.check_error and _needed_transition(db, listing, local) is not None


def _interval(listing: Listing) -> int:
    idle = listing.status in (statuses.COMPLETED, statuses.UNPUBLISHED)
    over = idle and listing.study.status == Status.CLOSED
    return POLL_SECONDS_WHEN_OVER if over else POLL_SECONDS


def _needed_transition(
    db: Session, listing: Listing, local: LocalServer
) -> tuple[publishing.Transition, str] | None:
    recruits = listing.status in (statuses.ACTIVE, statuses.PAUSED)
    if recruits and not lifecycle.is_unresumed_restore(db, listing.study):
        reason = publishing.why_not_recruiting(db, listing.study, local)
        if reason and listing.study.status == Status.CLOSED:
            return publishing.STOP, reason
        if reason and listing.status == statuses.ACTIVE:
            return publishing.PAUSE, reason
    return None


def _pause_or_stop(context: ProlificContext) -> str | None:
    """Keep Prolific from sending people whom we would turn away. Return what went wrong."""
    with context.read() as (db, study):
        needed = _needed_transition(db, db.get_one(Listing, study.id), context.local)
    if needed:
        step, reason = needed
        try:
            publishing.transition(replace(context, actor=SYSTEM), step, reason)
        except ProlificError as error:
            return f"{reason} sim2human could not {step.action.lower()} it on Prolific. {error}"
    return None


def _read_submissions(context: ProlificContext, prolific_id: str, began: float) -> None:
    with context.read() as (db, study):
        chosen = recognition.entrants(study)
        # Asking after every made-up id each minute would be wasteful, so only a person does.
        if context.actor == SYSTEM:
            chosen = chosen.filter_by(unrecognised_at=None)
        ids = chosen.with_only_columns(Participant.id, Participant.prolific_submission)
        claimed = {row.id: row.prolific_submission for row in db.execute(ids)}
    submissions = _fetch(context.prolific, prolific_id, claimed.values())
    with context.write() as (db, study):
        listing = listed(db, study)
        # A slow reading must not undo a later one.
        if not (listing and listing.checked_at < began):
            return
        listing.checked_at = began
        store(db, study, submissions)
    with context.database.write() as db:
        recognition.mark(db, db.get_one(Study, context.study_id), claimed, actor=SYSTEM)


def _fetch(prolific: Prolific, prolific_id: str, claimed: Iterable[str]) -> list[RemoteSubmission]:
    """Return the study's submissions, with those of any child study that has sent us someone.

    Each claimed id that no list holds is asked for by itself, so nobody is struck out only for
    being missing from a list.
    """
    found, studies = {one.id: one for one in prolific.submissions(prolific_id)}, {prolific_id}
    for id in claimed:
        if id not in found and (one := prolific.submission_in(prolific_id, id)):
            found[id] = one
            if one.study_id and one.study_id not in studies:
                studies.add(one.study_id)
                try:
                    found |= {other.id: other for other in prolific.submissions(one.study_id)}
                except ProlificError as error:
                    if error.status not in DENIALS:
                        raise
    return list(found.values())


def store(db: Session, study: Study, submissions: list[RemoteSubmission]) -> None:
    known = {one.id: one for one in db.scalars(select(Submission).filter_by(study_id=study.id))}
    # For a row that names nobody: whom it named before, or who came with it, or else its own id.
    entered = select(Participant.prolific_submission, Participant.prolific_pid)
    rows = db.execute(entered.filter_by(study_id=study.id))
    pids = {row.prolific_submission: row.prolific_pid for row in rows}
    pids |= {id: one.prolific_pid for id, one in known.items() if one.prolific_pid != id}
    for remote in submissions:
        if (stored := known.get(remote.id)) is None:
            db.add(stored := Submission(id=remote.id, study_id=study.id))
        stored.prolific_pid = remote.participant or pids.get(remote.id, remote.id)
        stored.status = remote.status or "UNKNOWN"
        # A participant types the code, and PostgreSQL refuses some characters.
        stored.code, stored.seconds = remote.code and storable(remote.code), None
        if remote.started_at and remote.completed_at:
            stored.seconds = remote.completed_at.timestamp() - remote.started_at.timestamp()

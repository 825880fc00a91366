"""Keeps out those who took part in a pilot or another study, on Prolific and at our own link."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from app.recruiting.prolific.context import open_listing
from app.recruiting.prolific.statuses import UNPUBLISHED
from app.recruiting.prolific.study_links import PROLIFIC_ID
from app.storage.audit import log
from app.storage.recruiting_tables import Listing
from app.storage.tables import Participant, Study

BLOCKLISTS = ("previous_studies_blocklist", "custom_blocklist")


def choices(db: Session, study: Study) -> dict[Study, bool]:
    """Return every other real study, and whether its participants are kept out of this one."""
    listing = db.get(Listing, study.id)
    chosen = listing.exclusions if listing else {}
    others = select(Study).filter_by(rehearsal=None).where(Study.id != study.id).order_by(Study.id)
    family = study.pilot_of_id or study.id
    return {
        other: chosen.get(str(other.id), family in (other.id, other.pilot_of_id))
        for other in db.scalars(others)
    }


def choose(
    db: Session, study: Study, *, offered: Collection[str], ticked: Collection[str], actor: str
) -> None:
    """A study that the form did not offer, such as a pilot made since, stays as it was."""
    before = choices(db, study)
    after = {one: one.name in ticked if one.name in offered else was for one, was in before.items()}
    if after != before:
        open_listing(db, study).exclusions = {str(one.id): kept for one, kept in after.items()}
        names = ", ".join(one.name for one, kept_out in after.items() if kept_out)
        log(db, study, actor, "changed the excluded studies", names or "none")


def is_excluded(db: Session, study: Study, pid: str) -> bool:
    earlier = _took_part(_excluded(db, study))
    found = select(Participant.id).where(earlier, Participant.prolific_pid == pid)
    return db.scalar(found.limit(1)) is not None


def excluded_ids(db: Session, study: Study) -> list[str]:
    return _ids(db, _excluded(db, study))


def blocklists(db: Session, study: Study) -> list[dict[str, Any]]:
    """Name a Prolific study where we know it, which also covers people who join it later."""
    studies, by_hand = [], []
    for other in _excluded(db, study):
        listing = db.get(Listing, other.id)
        if listing and listing.prolific_id and listing.status != UNPUBLISHED:
            studies.append(listing.prolific_id)
        else:
            by_hand.append(other)
    lists = zip(BLOCKLISTS, (studies, _ids(db, by_hand)), strict=True)
    return [{"filter_id": name, "selected_values": ids} for name, ids in lists if ids]


def let_in(db: Session, study: Study) -> set[str]:
    """Return the ids, of studies and of people, that only an unticked study could have blocked."""
    unticked = [other for other, kept_out in choices(db, study).items() if not kept_out]
    theirs = select(Listing.prolific_id).where(Listing.study_id.in_([one.id for one in unticked]))
    ids = {*filter(None, db.scalars(theirs)), *_ids(db, unticked)}
    return ids - set(excluded_ids(db, study))


def _excluded(db: Session, study: Study) -> list[Study]:
    return [other for other, kept_out in choices(db, study).items() if kept_out]


def _took_part(studies: Collection[Study]) -> ColumnElement[bool]:
    theirs = Participant.study_id.in_([study.id for study in studies])
    real = ~Participant.preview & Participant.unrecognised_at.is_(None)
    return theirs & real & Participant.assignment.has()


def _ids(db: Session, studies: Collection[Study]) -> list[str]:
    pids = db.scalars(select(Participant.prolific_pid).where(_took_part(studies)))
    # Sorted, so that their order says nothing of the sequence of arms.
    return sorted({pid for pid in pids if pid and PROLIFIC_ID.fullmatch(pid)})

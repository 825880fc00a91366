"""Tells the Overview when Prolific is out of step with the study."""

import time

from sqlalchemy.orm import Session

from app.participants.places import places_left
from app.recruiting.prolific import statuses
from app.recruiting.prolific.context import listed
from app.recruiting.prolific.drafts import has_entrants
from app.storage.audit import latest
from app.storage.tables import Status, Study

# How long after the close to remind someone who runs Prolific by hand. We can't see it stop.
REMINDER_SECONDS = 24 * 3600


def recruiting_notice(db: Session, study: Study) -> str | None:
    if study.simulated:
        return None
    admitting = study.status == Status.OPEN and places_left(db, study) > 0
    if (listing := listed(db, study)) is None:
        return None if admitting else _reminder(db, study)
    if not admitting:
        if listing.status != statuses.ACTIVE:
            return None
        return "Prolific is still recruiting, and this study turns away whoever it sends."
    if listing.status == statuses.PAUSED:
        return "Prolific is still paused, and sends nobody until you resume it there too."
    if listing.status == statuses.UNPUBLISHED:
        return "The Prolific study is still a draft, and sends nobody until you publish it."
    if listing.status in statuses.ENDED:
        return "The Prolific study has ended short of the target, and needs more places."
    return None


def _reminder(db: Session, study: Study) -> str | None:
    closing = latest(db, study, Status.CLOSED)
    if not has_entrants(db, study) or (closing and closing.at < time.time() - REMINDER_SECONDS):
        return None
    return (
        "Prolific may still be recruiting, and this study turns away whoever it sends. It was set "
        "up by hand, so pause or stop it there yourself."
    )

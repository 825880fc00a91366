"""One-use links, for volunteers and lab studies."""

import re
import secrets

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session

from app.errors import (
    NotFound,
)
from app.jobs.processes import LocalServer
from app.participants import entry
from app.storage.audit import log
from app.storage.recruiting_tables import Invitation
from app.storage.tables import Participant, Status, Study
from app.studies import lifecycle
from study.common.errors import UserError

MAX_AT_ONCE, MAX_FOR_A_STUDY = 1000, 20_000
UNKNOWN = (
    "We can't find this link",
    "It may have been cut short or cancelled. Ask the researchers for another.",
)


def takes_links(study: Study) -> bool:
    return study.is_pilot or study.current.plan.protocol.sample.recruitment == "links"


def add(db: Session, study: Study, number: int, *, actor: str) -> None:
    if study.simulated or not takes_links(study):
        raise UserError("This study's protocol recruits from Prolific, so it takes no other links.")
    if study.status == Status.CLOSED:
        raise UserError("This study is closed.")
    made = db.scalar(select(func.count(Invitation.id)).filter_by(study_id=study.id)) or 0
    if made + number > MAX_FOR_A_STUDY:
        raise UserError(f"A study can have {MAX_FOR_A_STUDY:,} links, and this one has {made:,}.")
    db.add_all(Invitation(study=study, token=secrets.token_hex(12)) for _ in range(number))
    log(db, study, actor, "made one-use links", str(number))


def cancel_unused(db: Session, study: Study, *, actor: str) -> None:
    unused = delete(Invitation).filter_by(study_id=study.id, participant_id=None)
    if cancelled := db.scalars(unused.returning(Invitation.id)).all():
        log(db, study, actor, "cancelled unused links", str(len(cancelled)))


def follow(db: Session, token: str, local: LocalServer) -> Participant:
    """A link belongs to one participant for good, so opening it again resumes their visit."""
    invitation = _find(db, token)
    if invitation.participant is None:
        lifecycle.lock(db, study := invitation.study)
        db.expire(invitation)
        invitation = _find(db, token)
        if invitation.participant is None:
            if not takes_links(study):
                raise NotFound(*UNKNOWN)
            entry.check_admitting(study, local)
            # Shaped like a real submission's id, or it would be taken for a preview.
            link = entry.Link(f"link-{invitation.id}", "link", secrets.token_hex(12))
            invitation.participant = entry.admit(db, study, link)
            invitation.participant.invited = True
    return invitation.participant


def _find(db: Session, token: str) -> Invitation:
    plausible = re.fullmatch(r"[0-9a-f]{24}", token)
    if plausible and (found := db.scalar(select(Invitation).filter_by(token=token))):
        return found
    raise NotFound(*UNKNOWN)

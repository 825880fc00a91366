"""One-use links, for volunteers and lab studies."""

import re
import secrets
from typing import Any

from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.orm import Session

from app.errors import NotFound
from app.jobs.processes import LocalServer
from app.participants import entry
from app.participants.monitor.people import shown_status
from app.participants.places import bonus_cents, is_owed_pay
from app.recruiting.interface import Recruiter
from app.storage.audit import log
from app.storage.recruiting_tables import Invitation
from app.storage.tables import Participant, Status, Study
from app.studies import lifecycle
from app.studies.records.statuses import status_column
from study.common.errors import UserError

MAX_AT_ONCE, MAX_FOR_A_STUDY = 1000, 20_000


class OneUseLinks(Recruiter):
    name = "links"
    recruit_tab = "/links"
    refusal = (
        "We can't find this link",
        "It may have been cut short or cancelled. Ask the researchers for another.",
    )

    def how_to_invite(self, study_name: str) -> str:
        return "Make its one-use links in the console, under Recruit."

    def known_as(self, key: str) -> ColumnElement[bool]:
        return Participant.id.in_(select(Invitation.participant_id).filter_by(token=key))

    def forget_study(self, db: Session, study: Study) -> None:
        db.execute(delete(Invitation).filter_by(study_id=study.id))


def takes_links(study: Study) -> bool:
    return study.is_pilot or study.current.plan.protocol.sample.recruitment == OneUseLinks.name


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
                raise NotFound(*OneUseLinks.refusal)
            entry.check_admitting(study, local)
            invitation.participant = entry.admit(db, study, OneUseLinks.name)
    return invitation.participant


def rows(db: Session, study: Study, origin: str) -> list[dict[str, Any]]:
    """Return each link, how far its holder has got, and what they are owed."""
    query = (
        select(Invitation.token, Participant, status_column(db, study))
        .select_from(Invitation)
        .outerjoin(Participant)
        .where(Invitation.study_id == study.id)
        .order_by(Invitation.id)
    )
    masked, found = lifecycle.is_masked(db, study), []
    for token, person, status in db.execute(query):
        owed = bool(person and is_owed_pay(person, status))
        bonus = bonus_cents(person) / 100 if owed else 0.0
        found.append(
            {
                # A used link is the key to that person's visit. Its start is enough to know it by.
                "link": f"{origin}/i/{token[:10]}…" if person else f"{origin}/i/{token}",
                "status": shown_status(person, status, masked=masked) if person else "unused",
                "owed_pay": owed,
                # A bonus is what they did not give, and so tells their outcome.
                "bonus": None if masked else bonus,
            }
        )
    return found


def _find(db: Session, token: str) -> Invitation:
    plausible = re.fullmatch(r"[0-9a-f]{24}", token)
    if plausible and (found := db.scalar(select(Invitation).filter_by(token=token))):
        return found
    raise NotFound(*OneUseLinks.refusal)

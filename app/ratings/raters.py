"""Who rates a study. A rater has no account: their link is their key."""

import re
import secrets

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.errors import NotFound, WrongState
from app.storage.audit import log
from app.storage.tables import Rater, Rating, Study
from app.studies.records.ratings import raters_of
from study.common.errors import UserError

MAX_RATERS = 200
MAX_LABEL_CHARACTERS = 60


def find(db: Session, token: str, *, lock: bool = False) -> Rater:
    rater = None
    if re.fullmatch(r"[\w-]{1,64}", token):
        chosen = select(Rater).filter_by(token=token)
        rater = db.scalar(chosen.with_for_update(key_share=True) if lock else chosen)
    if rater is None:
        raise NotFound(
            "This rating link does not work",
            "It may be incomplete, or the researcher may have ended or replaced it. Ask them for "
            "a new one. Any ratings that you sent are safe.",
        )
    return rater


def address(rater: Rater) -> str:
    return f"/r/{rater.token}"


def add(db: Session, study: Study, typed: str, *, actor: str) -> None:
    """Add a rater for each line, or none if any is at fault. The caller holds the study's lock."""
    if study.simulated or not study.current.plan.protocol.ratings:
        raise WrongState(
            "This study has nothing to rate",
            "Raters need a study with real participants and rating questions in its protocol.",
        )
    labels = [" ".join(line.split()) for line in typed.splitlines() if line.strip()]
    earlier = raters_of(db, study)
    _check_labels(labels, [rater.label for rater in earlier.values()])
    db.add_all([Rater(study=study, label=label, token=_new_token()) for label in labels])
    added = [name for name in raters_of(db, study) if name not in earlier]
    log(db, study, actor, "added raters", ", ".join(added))


def revoke(db: Session, study: Study, name: str, *, actor: str) -> None:
    rater = _locked(db, study, name)
    if rater.token:
        rater.token = None
        db.execute(delete(Rating).filter_by(rater_id=rater.id).where(Rating.answers.is_(None)))
        log(db, study, actor, "revoked a rater's link", name)


def renew(db: Session, study: Study, name: str, *, actor: str) -> None:
    _locked(db, study, name).token = _new_token()
    log(db, study, actor, "renewed a rater's link", name)


def _check_labels(labels: list[str], earlier: list[str]) -> None:
    if not labels:
        raise UserError("Enter a label for each rater, one on each line.")
    if len(earlier) + len(labels) > MAX_RATERS:
        raise UserError(
            f"A study can have {MAX_RATERS} raters, and that would make "
            f"{len(earlier) + len(labels):,}. Remove some lines."
        )
    taken = {label.casefold() for label in earlier}
    for label in labels:
        if len(label) > MAX_LABEL_CHARACTERS:
            raise UserError(
                f"The label that begins “{label[:20]}” is too long. Use up to "
                f"{MAX_LABEL_CHARACTERS} characters."
            )
        if label.casefold() in taken:
            raise UserError(f"“{label}” would be the label of two raters. Change it or remove it.")
        taken.add(label.casefold())


def _locked(db: Session, study: Study, name: str) -> Rater:
    if (rater := raters_of(db, study).get(name)) is None:
        raise NotFound("There is no such rater", "Go back and reload the list of raters.")
    db.refresh(rater, with_for_update=True)
    return rater


def _new_token() -> str:
    return secrets.token_urlsafe(24)

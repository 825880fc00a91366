"""The list of recruiters.

A question about a whole study goes to all of them, whichever its protocol names: a pilot takes
one-use links as well, and a draft may have changed its recruiter after it was listed on Prolific.
"""

from sqlalchemy import ColumnElement, or_
from sqlalchemy.orm import Session

from app.recruiting.interface import Recruiter
from app.recruiting.links import OneUseLinks
from app.recruiting.prolific.recruiter import ProlificRecruiter
from app.storage.tables import Participant, Study
from study.common.errors import UserError

RECRUITERS: dict[str, Recruiter] = {one.name: one for one in (ProlificRecruiter(), OneUseLinks())}


def named(name: str) -> Recruiter:
    if name not in RECRUITERS:
        raise UserError(f"There is no recruiter {name!r}. Use one of: {', '.join(RECRUITERS)}.")
    return RECRUITERS[name]


def search(typed: str) -> ColumnElement[bool] | None:
    """Match participants by pseudonym, or by what a recruiter knows them as. None if it's blank."""
    if not (typed := typed.strip().lower()):
        return None
    # A whole link can be pasted, since its last part is its token.
    key = typed.rpartition("/")[2]
    return or_(Participant.pseudonym == key, *(one.known_as(key) for one in RECRUITERS.values()))


def notice(db: Session, study: Study) -> str:
    return " ".join(filter(None, (one.notice(db, study) for one in RECRUITERS.values())))


def unchecked(db: Session, study: Study) -> int:
    return sum(one.unchecked(db, study) for one in RECRUITERS.values())


def unsettled(db: Session, study: Study) -> str | None:
    return " ".join(filter(None, (one.unsettled(db, study) for one in RECRUITERS.values()))) or None

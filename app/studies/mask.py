"""Looks at one part of a masked study. Each could give a person's arm or outcome, so it is logged.

They let a researcher follow up a complaint or mend an arm while the results stay masked.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.orm import Session

from app.storage.audit import entries, log
from app.storage.database import Database
from app.storage.tables import Participant, Study
from app.studies import lifecycle
from app.studies.failures import failures_by_arm
from study.common.errors import UserError
from study.reports.snapshot import Part
from study.simulators.trial import PreflightFailed

WITHDREW = "withdrew a participant's data"
WITHDREW_UNMASKED = f"{WITHDREW}, unmasked"
_ACTIONS: dict[Part, str] = {
    "chat": "unblinded one chat",
    "failures": "unblinded the failures by arm",
    "ratings": "unblinded the raters' scores",
}


def record_look(db: Session, study: Study, part: Part, *, actor: str, detail: str = "") -> None:
    if is_at_stake(db, study):
        log(db, study, actor, _ACTIONS[part], detail)


def looks(db: Session, study: Study) -> list[tuple[float, Part]]:
    return sorted(
        (entry.at, part)
        for part, action in _ACTIONS.items()
        for entry in entries(db, study, action)
    )


def shows_chat(db: Session, participant: Participant) -> bool:
    read = (entry.detail for entry in entries(db, participant.study, _ACTIONS["chat"]))
    return not lifecycle.is_masked(db, participant.study) or participant.pseudonym in read


def has_seen(db: Session, participant: Participant) -> bool:
    """Whether researchers may know how this person's visit came out."""
    scores = entries(db, participant.study, _ACTIONS["ratings"])
    return shows_chat(db, participant) or bool(scores and participant.ratings)


def record_arm_check(database: Database, name: str, *, actor: str) -> None:
    """To find out which arm fails is to find out the arm of those whose chats failed."""
    with database.read() as db:
        study = lifecycle.find(db, name)
        failed = is_at_stake(db, study) and failures_by_arm(db, study)
    if failed:
        with database.write() as db:
            record_look(db, lifecycle.find(db, name), "failures", actor=actor)


@contextmanager
def recording_failed_arms(database: Database, name: str, *, actor: str) -> Iterator[None]:
    """Wrap a preflight, whose refusal may name an arm."""
    try:
        yield
    except UserError as error:
        if not isinstance(error, PreflightFailed) or error.arms:
            record_arm_check(database, name, actor=actor)
        raise


def is_at_stake(db: Session, study: Study) -> bool:
    """Whether the study is running and still masked, so that a look would unblind someone."""
    return lifecycle.is_running(study) and lifecycle.is_masked(db, study)

"""From a study link to a participant. Opening a link takes no place."""

import re
import secrets
import time
from collections.abc import Mapping
from dataclasses import astuple, dataclass
from urllib.parse import urlencode

from sqlalchemy import bindparam, func, select
from sqlalchemy.orm import Session, lazyload

from app.errors import (
    BadRequest,
    Forbidden,
    Gone,
    NotFound,
    TooMany,
    Unavailable,
    WrongState,
)
from app.jobs.processes import LocalServer
from app.participants import journey
from app.participants.places import is_full
from app.storage.tables import Assignment, Participant, Status, Study
from app.studies import lifecycle
from app.studies.chat_limits import hold_slots
from app.studies.models import why_unservable
from app.studies.records.statuses import Exit

PARAMETERS = ("PROLIFIC_PID", "STUDY_ID", "SESSION_ID")
PROLIFIC_QUERY = "&".join(name + "={{%" + name + "%}}" for name in PARAMETERS)
PROLIFIC_ID = re.compile(r"[0-9a-f]{24}")
PREVIEW_ID_LENGTH = 12
PREVIEWS_AN_HOUR = 60
_BACK_TO_PROLIFIC = "Go back to Prolific and open the study from there."
_SAME_PERSON = (
    select(Participant)
    .filter_by(
        study_id=bindparam("study"), prolific_pid=bindparam("pid"), preview=bindparam("preview")
    )
    .options(lazyload("*"))
)

ENDED = ("This study has ended", "If you came from Prolific, please return your submission there.")
NOT_OPEN = (
    "This study is not open just now",
    "Try this link again in a few minutes. If it is still not open, send the researchers a "
    "message.",
)
ALREADY_BEGUN = (
    "You have already begun this study",
    "It was begun under another Prolific submission, and each person can take part once. Use "
    "your first link to go on, or return this submission on Prolific.",
)


@dataclass(frozen=True)
class Link:
    pid: str
    study: str
    submission: str

    @property
    def preview(self) -> bool:
        # Prolific's previews send made-up submission ids of another shape.
        return not PROLIFIC_ID.fullmatch(self.submission)

    @property
    def query(self) -> str:
        return urlencode(dict(zip(PARAMETERS, astuple(self), strict=True)))


def read_link(query: Mapping[str, str]) -> Link:
    values = {name: query.get(name, "").strip().lower() for name in PARAMETERS}
    if absent := [name for name, value in values.items() if not value]:
        raise BadRequest(
            "This link is incomplete",
            f"Part of it is missing ({', '.join(absent)}). {_BACK_TO_PROLIFIC}",
        )
    for name, value in values.items():
        if not re.fullmatch(r"[a-z0-9_-]{1,64}", value):
            fault = "is still a placeholder" if re.search(r"[{}%]", value) else "is not valid"
            raise BadRequest(
                "This link is not filled in", f"Its {name} {fault}. {_BACK_TO_PROLIFIC}"
            )
    link = Link(*values.values())
    # Taken for a preview, it would cost a real participant their pay.
    cut_short = (
        re.fullmatch(r"[0-9a-f]{1,23}", link.submission)
        and len(link.submission) != PREVIEW_ID_LENGTH
    )
    if cut_short and PROLIFIC_ID.fullmatch(link.pid):
        raise BadRequest(
            "This link is incomplete", f"Its end has been cut off. {_BACK_TO_PROLIFIC}"
        )
    return link


def find_study(db: Session, name: str) -> Study:
    if study := lifecycle.lookup(db, name):
        return study
    raise NotFound(
        "We can't find this study", f"The link may have been cut short. {_BACK_TO_PROLIFIC}"
    )


def enter(db: Session, study: Study, link: Link, local: LocalServer) -> Participant:
    known = _known(db, study, link)
    if known is None:
        lifecycle.lock(db, study)
        known = _known(db, study, link)
    if known is None:
        if study.current.plan.protocol.sample.recruitment == "links" and not study.simulated:
            raise Forbidden(
                "This study is by invitation", "Use the link that the researchers gave you."
            )
        check_admitting(study, local)
        if link.preview:
            _check_previews(db, study)
        else:
            _check_ids(db, study, link)
        return admit(db, study, link)
    if known.prolific_submission != link.submission:
        known = journey.find(db, known.token, lock=True)
        if known.forms or known.exit:
            raise Forbidden(*ALREADY_BEGUN)
        # They only looked, and Prolific has since given them a new submission.
        lifecycle.lock(db, study)
        check_admitting(study, local)
        if not link.preview:
            _check_ids(db, study, link)
        known.prolific_submission, known.token = link.submission, new_token()
        known.prolific_study, known.unrecognised_at = link.study, None
        known.version = study.current
        known.arrived_at = known.idle_since = time.time()
    return known


def start_preview(db: Session, study: Study, local: LocalServer, *, arm: str | None) -> Participant:
    """With `arm`, go straight to a chat with it."""
    lifecycle.require_finished(study)
    if reason := why_unservable(study, local):
        raise WrongState("This study can't run here", reason)
    participant = admit(db, study, Link(f"console-{secrets.token_hex(8)}", "preview", "preview"))
    participant.invited = participant.plan.protocol.sample.recruitment == "links"
    if arm is not None:
        scenario = secrets.choice(participant.plan.pool).id
        participant.assignment = Assignment(
            study_id=study.id,
            stratum="",
            arm=arm,
            scenario=scenario,
            checkpoint=secrets.randbelow(len(participant.plan.arm(arm).checkpoints)),
        )
        hold_slots(participant)
        journey.advance(db, participant)
    db.flush()
    return participant


def _known(db: Session, study: Study, link: Link) -> Participant | None:
    return db.scalar(_SAME_PERSON, {"study": study.id, "pid": link.pid, "preview": link.preview})


def _check_ids(db: Session, study: Study, link: Link) -> None:
    """Refuse ids that Prolific can't have sent. The caller holds the study's lock."""
    if not PROLIFIC_ID.fullmatch(link.pid):
        raise BadRequest(
            "This link is not valid", f"Its PROLIFIC_PID is not valid. {_BACK_TO_PROLIFIC}"
        )
    holder = select(Participant.id).filter_by(
        study_id=study.id, prolific_submission=link.submission, unrecognised_at=None
    )
    if db.scalar(holder.limit(1)):
        raise Forbidden(
            "This link has been used by someone else",
            f"Each link is for one person. {_BACK_TO_PROLIFIC}",
        )


def _check_previews(db: Session, study: Study) -> None:
    """Nobody vouches for a preview's ids, and its chat costs as much as any other."""
    recent = select(func.count(Participant.id)).filter_by(study_id=study.id, preview=True)
    if (
        db.scalars(recent.where(Participant.arrived_at > time.time() - 3600)).one()
        >= PREVIEWS_AN_HOUR
    ):
        raise TooMany(
            "This study has had too many previews",
            f"The limit is {PREVIEWS_AN_HOUR} an hour. Try again later, or preview it from the "
            "console.",
        )


def check_admitting(study: Study, local: LocalServer) -> None:
    if study.status == Status.CLOSED:
        raise Gone(*ENDED)
    if study.status != Status.OPEN or why_unservable(study, local):
        raise Unavailable(*NOT_OPEN)


def admit(db: Session, study: Study, link: Link) -> Participant:
    participant = Participant(
        study=study,
        version=study.current,
        token=new_token(),
        pseudonym=f"p-{secrets.token_hex(6)}",
        prolific_pid=link.pid,
        prolific_study=link.study,
        prolific_submission=link.submission,
        preview=link.preview,
    )
    db.add(participant)
    if not link.preview and is_full(db, study):
        journey.leave(participant, Exit.FULL)
    return participant


def new_token() -> str:
    return secrets.token_urlsafe(24)

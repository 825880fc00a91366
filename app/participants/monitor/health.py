"""Where people leave, how long they take, and how the models are doing."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, quantiles
from typing import Any

from sqlalchemy import ColumnElement, func, select, true
from sqlalchemy.orm import Session

from app.participants import waiting_room
from app.storage.tables import Assignment, EventRecord, Form, Participant, ReplyJob, Study
from app.studies import lifecycle
from app.studies.records.statuses import Exit
from study.dialogue.client import WAITING
from study.dialogue.episode import AGENT, USER

# Enough for steady figures, and quick however long the study has run.
LATEST_REPLIES = 5000
# While masked, the reply times of fewer people would show who has met a slow arm.
FEWEST_TIMED = 10
ALL_ARMS = "All arms"


@dataclass(frozen=True)
class Spread:
    median: float
    p95: float


@dataclass(frozen=True)
class ArmHealth:
    replies: int
    empty: int
    failed: int
    first_words: Spread | None
    whole_reply: Spread | None


@dataclass(frozen=True)
class Health:
    # How many have got at least this far. Those who withdrew are left out.
    funnel: dict[str, int]
    withdrawn: int
    waiting: int
    # Replies that a rate limit or a cap is holding back just now.
    held_back: int
    median_minutes: float | None
    # Under ALL_ARMS alone while masked.
    by_arm: dict[str, ArmHealth]


def health(db: Session, study: Study) -> Health:
    real = (Participant.study_id == study.id) & ~Participant.preview
    taken = select(Participant.exited_at - Participant.arrived_at)
    seconds = db.scalars(taken.where(real, Participant.exit == Exit.COMPLETED)).all()
    replies = _replies(db, study)
    jobs = select(func.count()).select_from(ReplyJob).join(Participant)
    held = jobs.where(ReplyJob.failure.contains(WAITING))
    if lifecycle.is_masked(db, study):
        enough = len({row.participant_id for row in replies}) >= FEWEST_TIMED
        by_arm = {ALL_ARMS: _arm_health(replies, timed=enough)}
    else:
        by_arm = {
            arm: _arm_health([row for row in replies if row.arm == arm], timed=True)
            for arm in study.current.plan.protocol.arm_names
        }
    return Health(
        funnel=_funnel(db, study),
        withdrawn=db.scalar(select(func.count(Participant.withdrawn_at)).where(real)) or 0,
        waiting=waiting_room.length(db, study),
        held_back=db.scalar(held.where(Participant.study_id == study.id)) or 0,
        median_minutes=median(one or 0 for one in seconds) / 60 if seconds else None,
        by_arm=by_arm,
    )


def _funnel(db: Session, study: Study) -> dict[str, int]:
    def sent(form: str) -> ColumnElement[bool]:
        return Participant.forms.any(Form.name == form)

    def did(kind: str) -> ColumnElement[bool]:
        kind_of, role = (EventRecord.event[key].as_string() for key in ("kind", "role"))
        return Participant.records.any((kind_of == kind) & (role == USER))

    turned_back = func.coalesce(Participant.exit, "").in_((Exit.NO_CONSENT, Exit.FULL))
    stages = {
        "Opened the link": true(),
        "Consented": sent("consent") & ~turned_back,
        "Assigned an arm": Participant.assignment.has(),
        "Sent a message, or stopped": did("said") | did("left"),
        "Ended the chat": did("left") | did("decided") | sent("survey"),
        "Finished": sent("survey"),
    }
    counts = select(*(func.count(Participant.id).filter(reached) for reached in stages.values()))
    real = counts.where(
        Participant.study_id == study.id, ~Participant.preview, Participant.withdrawn_at.is_(None)
    )
    return dict(zip(stages, db.execute(real).one(), strict=True))


def _replies(db: Session, study: Study) -> Sequence[Any]:
    event, signals = EventRecord.event, EventRecord.signals
    query = (
        select(
            Assignment.arm,
            Assignment.participant_id,
            event["kind"].as_string().label("kind"),
            (event["text"].as_string() == "").label("empty"),
            signals["first_token_seconds"].as_float().label("first_words"),
            signals["seconds"].as_float().label("seconds"),
        )
        .join(EventRecord, EventRecord.participant_id == Assignment.participant_id)
        .where(Assignment.study_id == study.id, Assignment.slot.is_not(None))
        .where(event["role"].as_string() == AGENT)
        .order_by(EventRecord.at.desc())
        .limit(LATEST_REPLIES)
    )
    return db.execute(query).all()


def _arm_health(rows: Sequence[Any], *, timed: bool) -> ArmHealth:
    good = [row for row in rows if row.kind == "said" and not row.empty and row.seconds is not None]
    shown = good if timed else []
    return ArmHealth(
        replies=len(good),
        empty=sum(row.kind == "said" and bool(row.empty) for row in rows),
        failed=sum(row.kind in ("failed", "unanswered") for row in rows),
        first_words=_spread([row.first_words for row in shown if row.first_words is not None]),
        whole_reply=_spread([row.seconds for row in shown]),
    )


def _spread(seconds: Sequence[float]) -> Spread | None:
    if len(seconds) < 2:
        return Spread(seconds[0], seconds[0]) if seconds else None
    return Spread(median(seconds), quantiles(seconds, n=20, method="inclusive")[-1])

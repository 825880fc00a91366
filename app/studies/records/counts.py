"""How a study is going, without a single outcome."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from app.storage.tables import Assignment, EventRecord, LockedVisit, Participant, Status, Study
from app.studies import lifecycle
from app.studies.records.statuses import Exit, status_column
from study.protocol.columns import FINISHED


@dataclass(frozen=True)
class Counts:
    target: int
    # The statuses of those who were assigned, as they stand.
    assigned: Counter[str]
    # Empty while masked: whoever watches an arm's count rise can tell who has just joined it.
    by_arm: dict[str, Counter[str]]
    unassigned: Counter[str]
    previews: int
    # Towards the target, as in the report, and how many of those have since withdrawn.
    finished: int
    finished_and_withdrew: int
    finished_after_lock: int
    # Counted only in a running rehearsal, where everyone finishes at nearly the same moment.
    messages: int

    @property
    def gone(self) -> int:
        return sum(self.assigned[exit] + self.unassigned[exit] for exit in Exit)


def count(db: Session, study: Study) -> Counts:
    people = (
        select(
            Participant.preview,
            Assignment.arm,
            status_column(db, study),
            LockedVisit.status.label("at_lock"),
            Participant.withdrawn_at.is_not(None).label("withdrew"),
        )
        .select_from(Participant)
        .outerjoin(Assignment)
        .outerjoin(LockedVisit)
        .where(Participant.study_id == study.id)
        .subquery()
    )
    by_arm: dict[str, Counter[str]] = {
        arm: Counter() for arm in study.current.plan.protocol.arm_names
    }
    unassigned: Counter[str] = Counter()
    previews = finished = withdrawn = late = 0
    keys = people.c.preview, people.c.arm, people.c.status, people.c.at_lock, people.c.withdrew
    groups = select(*keys, func.count()).group_by(*keys)
    for preview, arm, status, at_lock, withdrew, number in db.execute(groups):
        if preview:
            previews += number
        elif arm is None:
            unassigned[status] += number
        else:
            by_arm[arm][status] += number
            if status in FINISHED and at_lock in (None, status):
                finished += number
                withdrawn += number if withdrew else 0
            elif status in FINISHED:
                late += number
    analysed = study.data_lock.version if study.data_lock else study.current
    return Counts(
        target=analysed.plan.protocol.sample.target,
        assigned=sum(by_arm.values(), Counter()),
        by_arm={} if lifecycle.is_masked(db, study) else by_arm,
        unassigned=unassigned,
        previews=previews,
        finished=finished,
        finished_and_withdrew=withdrawn,
        finished_after_lock=late,
        messages=_messages(db, study) if study.simulated and study.status == Status.OPEN else 0,
    )


def _messages(db: Session, study: Study) -> int:
    recorded = select(func.count()).select_from(EventRecord).join(Participant)
    said = EventRecord.event["kind"].as_string() == "said"
    return db.scalar(recorded.where(Participant.study_id == study.id, said)) or 0

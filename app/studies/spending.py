"""What a study's models have used, and the budget that stops them.

The budget is no part of the protocol, so raising it takes no amendment. It covers the study's
chats, panel and preflights, and its pilots and rehearsals.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from app.storage.audit import SYSTEM, entries, log
from app.storage.database import Database
from app.storage.panel_tables import UsageRecord
from app.storage.tables import Assignment, Rehearsal, Status, Study
from app.studies import lifecycle
from app.studies.records.panel_episodes import keeper
from study.common.errors import UserError
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT
from study.dialogue.usage import Meter, Usage, in_dollars, metered, read_budget, require_prices
from study.protocol.resolved import ResolvedProtocol

Purpose = Literal["chats", "panel", "preflights"]

# While masked, the chats' figures move once for so many people. What one person's chat added to
# them would show whether they met a dear arm or a wordy one.
PEOPLE_A_STEP = 10
_SUMS = [func.sum(getattr(UsageRecord, field.name)) for field in fields(Usage)]


class Account(NamedTuple):
    study_id: int
    purpose: Purpose
    # Which side of the conversation, and the arm's or the simulator's name.
    role: str = ""
    name: str = ""


@dataclass(frozen=True)
class Spending:
    # By what it was for, and by whom.
    rows: dict[str, Usage]
    # Whether the chats' figures are as they stood at the last step of ten people.
    lags: bool = False


def store(database: Database, meter: Meter[Account]) -> None:
    if not (used := meter.take()):
        return
    try:
        with database.write() as db:
            db.add_all(UsageRecord(**one._asdict(), **asdict(usage)) for one, usage in used.items())
    except BaseException:
        for account, usage in used.items():
            meter.add(account, usage)
        raise


@contextmanager
def on_preflights(database: Database, study_id: int) -> Iterator[None]:
    """Record what the requests in this block use, whether or not it fails."""
    meter = Meter[Account]()
    try:
        with metered(partial(meter.add, Account(study_id, "preflights"))):
            yield
    finally:
        store(database, meter)


def spending(db: Session, study: Study) -> Spending:
    """All that the study has used, as its researchers may see it now."""
    masked = lifecycle.is_running(study) and lifecycle.is_masked(db, study)
    shown = UsageRecord.study_id == study.id
    if masked:
        shown &= (UsageRecord.purpose != "chats") | (UsageRecord.at < _last_step(db, study))
    rows = _rows(db, shown, pooled=masked)
    if copies := _rows(db, UsageRecord.study_id.in_(_copies(db, study)), pooled=True):
        rows["Pilots and rehearsals"] = sum(copies.values(), Usage())
    return Spending(rows, lags=masked)


def panel_spending(db: Session, study: Study, *, pooled: bool) -> Spending:
    own = (UsageRecord.study_id == study.id) & (UsageRecord.purpose == "panel")
    return Spending(_rows(db, own, pooled=pooled))


def _rows(db: Session, which: ColumnElement[bool], *, pooled: bool) -> dict[str, Usage]:
    keys = UsageRecord.purpose, UsageRecord.role, UsageRecord.name
    rows: dict[str, Usage] = {}
    query = select(*keys, *_SUMS).where(which).group_by(*keys).order_by(*keys)
    for purpose, role, name, *sums in db.execute(query):
        if role == AGENT:
            who = ", all arms" if pooled else f", arm {name}"
        else:
            who = f", simulator {name}" if role else ""
        key = purpose.capitalize() + who
        rows[key] = rows.get(key, Usage()) + Usage(*sums)
    return rows


def _last_step(db: Session, study: Study) -> float:
    assigned = (
        select(Assignment.at).filter_by(study_id=study.id).where(Assignment.slot.is_not(None))
    )
    steps = db.scalars(assigned.order_by(Assignment.at)).all()[PEOPLE_A_STEP::PEOPLE_A_STEP]
    opened = [entry.at for entry in entries(db, study, lifecycle.OPENED)]
    return steps[-1] if steps else min(opened, default=0)


def _copies(db: Session, study: Study) -> Collection[int]:
    pilots = select(Study.id).filter_by(pilot_of_id=study.id)
    return db.scalars(pilots.union(select(Rehearsal.study_id).filter_by(source_id=study.id))).all()


def why_over_budget(db: Session, study: Study) -> str | None:
    if (budget := (source := keeper(study)).budget) is None:
        return None
    theirs = UsageRecord.study_id.in_([source.id, *_copies(db, source)])
    if (db.scalar(select(func.sum(UsageRecord.dollars)).where(theirs)) or 0) < budget:
        return None
    return (
        f"The models' budget of {in_dollars(budget)} is spent. Raise it on the Planning tab of "
        f"{source.name}, or with `sim2human study cost {source.name} --budget DOLLARS`."
    )


def require_money(db: Session, study: Study) -> None:
    """Call it before starting anything that asks the study's models at length."""
    require_priced(study, study.current.plan)
    if why := why_over_budget(db, study):
        raise UserError(why)


def require_priced(study: Study, plan: ResolvedProtocol) -> None:
    if keeper(study).budget is not None:
        require_prices(endpoints_of(plan))


def endpoints_of(plan: ResolvedProtocol) -> dict[str, Endpoint]:
    """A Python arm can have no prices, since what it spends is never seen."""
    simulators = plan.panel.simulators if plan.panel else ()
    arms = {one.name: one.endpoint for one in plan.arms if one.endpoint and not one.function}
    # A simulator may have an arm's name.
    return arms | {
        f"{one.name} (simulator)" if one.name in arms else one.name: one.endpoint
        for one in simulators
        if one.endpoint
    }


def set_budget(db: Session, study: Study, typed: str, *, actor: str) -> None:
    """An empty text, or "none", removes it."""
    if study.is_copy:
        raise UserError(f"{study.name!r} is a copy, and shares the budget of the study it copies.")
    budget = None if typed.strip().lower() in ("", "none") else read_budget(typed)
    lifecycle.lock(db, study)
    if budget != study.budget:
        study.budget = budget
        require_priced(study, study.current.plan)
        detail = in_dollars(budget) if budget else ""
        log(db, study, actor, f"{'set' if budget else 'removed'} the models' budget", detail)


def tend(database: Database, meter: Meter[Account]) -> None:
    """Store what chats have used. Over budget, pause a study or a pilot, and end a rehearsal."""
    store(database, meter)
    with database.read() as db:
        running = db.scalars(select(Study).filter_by(status=Status.OPEN)).all()
        over = [study.id for study in running if _has_to_stop(db, study)]
    for study_id in over:
        with database.write() as db:
            lifecycle.lock(db, study := db.get_one(Study, study_id))
            if study.status != Status.OPEN or not (why := _has_to_stop(db, study)):
                continue
            if study.rehearsal:
                study.status, study.rehearsal.error = Status.CLOSED, why
            else:
                lifecycle.move(db, study, Status.PAUSED, actor=SYSTEM, reason=why)


def _has_to_stop(db: Session, study: Study) -> str | None:
    is_free = study.rehearsal and study.rehearsal.scripted
    return None if is_free else why_over_budget(db, study)

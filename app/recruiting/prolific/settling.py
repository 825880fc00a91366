"""A person's decision on a batch whose fate is unknown, and the evidence for it."""

import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from sqlalchemy import select

from app.recruiting.prolific import ledger
from app.recruiting.prolific.context import ProlificContext
from app.storage.audit import log
from app.storage.recruiting_tables import Batch, Kind, State, Submission
from study.common.errors import UserError

# Prolific pays "within minutes". Until then, a bonus that is not listed may be on its way.
ARRIVAL_SECONDS = 15 * 60


@dataclass(frozen=True)
class Evidence:
    # Every bonus that Prolific lists for the submission.
    listed: list[int]
    # Whether one of them has this batch's amount, and no other batch accounts for it.
    arrived: bool


def minutes_to_wait(batch: Batch) -> int:
    waiting = batch.at + ARRIVAL_SECONDS - time.time() if batch.quote_id else 0
    return max(0, math.ceil(waiting / 60))


def look(desk: ProlificContext, batch_id: str) -> dict[str, Evidence]:
    with desk.read() as (db, study):
        batch = ledger.find(db, study, batch_id)
        others = [one.amounts for one in ledger.history(db, study) if _has_first_claim(one, batch)]
        submissions = db.scalars(select(Submission).filter_by(study_id=study.id))
        amounts, pids = batch.amounts, {one.id: one.prolific_pid for one in submissions}

    def evidence(recipient: str) -> Evidence:
        listed, cents = desk.prolific.submission(recipient).bonus_payments or [], amounts[recipient]
        # A pasted list names the participant, and not the submission.
        names = {recipient, pids.get(recipient, recipient)}
        explained = sum(other.get(name) == cents for other in others for name in names)
        return Evidence(listed, listed.count(cents) > explained)

    with ThreadPoolExecutor(ledger.LOOK_UPS_AT_ONCE) as pool:
        return dict(zip(amounts, pool.map(evidence, amounts), strict=True))


def settle(desk: ProlificContext, batch_id: str, *, paid: bool) -> None:
    """Whatever is settled as not paid is owed again, so Prolific's own list overrules that."""
    with desk.read() as (db, study):
        batch = ledger.find(db, study, batch_id)
    if batch.state != State.UNKNOWN:
        return
    arrived = set() if paid else _arrived(desk, batch)
    with desk.write() as (db, study):
        batch = ledger.find(db, study, batch_id)
        if batch.state != State.UNKNOWN:
            return
        batch.state = State.PAID if paid else State.NOT_PAID
        batch.note = f"Marked as {batch.state} by {desk.actor}."
        parts = [batch]
        if arrived:
            parts.append(_split_off(batch, arrived))
            db.add(parts[-1])
        for part in parts:
            log(db, study, desk.actor, f"marked as {part.state}", ledger.summary(study, part))


def _has_first_claim(other: Batch, batch: Batch) -> bool:
    """Prolific lists only amounts, so each goes to a paid batch, or else the oldest unknown one."""
    if other is batch or Kind.APPROVAL in other.kinds:
        return False
    older = (other.at, other.id) < (batch.at, batch.id)
    return other.state == State.PAID or (other.state == State.UNKNOWN and older)


def _arrived(desk: ProlificContext, batch: Batch) -> set[str]:
    if minutes := minutes_to_wait(batch):
        raise UserError(
            f"Prolific may still be paying these bonuses. Look again in {minutes} min, and mark "
            "them as not paid then."
        )
    if not batch.quote_id:
        return set()
    arrived = {recipient for recipient, seen in look(desk, batch.id).items() if seen.arrived}
    if arrived == set(batch.amounts):
        raise UserError("Prolific lists these bonuses as paid, so mark them as paid.")
    return arrived


def _split_off(batch: Batch, arrived: set[str]) -> Batch:
    part = Batch(
        study_id=batch.study_id,
        state=State.PAID,
        quote_id=batch.quote_id,
        actor=batch.actor,
        at=batch.at,
        note="Prolific lists these as paid, though not the rest of their batch.",
    )
    for payment in [one for one in batch.payments if one.recipient in arrived]:
        batch.payments.remove(payment)
        part.payments.append(payment)
    return part

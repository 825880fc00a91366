"""Bonuses, and lists to paste. A batch is quoted, then put on record, and only then sent.

Prolific pays again each time that it is asked. So an amount counts as paid from the moment it is
on record, and is owed again only when it is known not to have been. If Prolific's answer
is lost, a researcher settles the batch, with Prolific's own list of bonuses as evidence.
"""

import math
import re
import time
from collections import Counter
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.errors import InvalidForm
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.context import ProlificContext, amount, people
from app.recruiting.prolific.payments import Payee, Payments, read_payments
from app.recruiting.prolific.reconciling import check
from app.storage.audit import SYSTEM, log
from app.storage.recruiting_tables import TYPED, Batch, Kind, Payment, State, Submission
from app.storage.tables import Study
from app.studies import lifecycle
from study.common.errors import UserError

MOST_PEOPLE = 200
LARGEST_ONE_OFF = 500
LOOK_UPS_AT_ONCE = 4
# Prolific pays "within minutes". Until then, a bonus that is not listed may be on its way.
ARRIVAL_SECONDS = 15 * 60
NOBODY_LEFT = "That leaves nobody to pay, so nothing was changed."
_BONUSES = (Kind.REWARD, Kind.DECISION, Kind.TOP_UP)
GROUPS = {
    "approvals": (Kind.APPROVAL,),
    "bonuses": (Kind.REWARD, Kind.DECISION),
    "top-ups": (Kind.TOP_UP,),
}


@dataclass(frozen=True)
class Evidence:
    # Every bonus that Prolific lists for the submission.
    listed: list[int]
    # Whether one of them has this batch's amount, and no other batch accounts for it.
    arrived: bool


def history(db: Session, study: Study) -> list[Batch]:
    sent = select(Batch).where(Batch.study_id == study.id, Batch.state != State.QUOTED)
    return list(db.scalars(sent.order_by(Batch.at.desc())))


def tells_outcomes(batch: Batch, payments: Payments) -> bool:
    """Whether it holds a bonus that is masked, as one that an earlier version paid can."""
    return Kind.DECISION in batch.kinds and any(one.bonus_held for one in payments.payees)


def find(db: Session, study: Study, batch_id: str) -> Batch:
    batch = db.get(Batch, batch_id) if re.fullmatch("[0-9a-f]{16}", batch_id) else None
    if batch is None or batch.study_id != study.id:
        raise UserError(
            "That quote is out of date, and nothing was paid from it. See what the ledger has "
            "paid, and review what is still owed."
        )
    return batch


def quote_dues(context: ProlificContext, group: str) -> str:
    """Return the id of a batch that holds what is owed of one group. Nothing is paid yet."""
    payments, kinds = _fresh_payments(context), GROUPS.get(group, ())
    if Kind.APPROVAL in kinds and not payments.by_hand:
        raise UserError("sim2human can approve these submissions itself. Review the approvals.")
    lines = [
        _payment(payments, payee, kind, payee.due[kind])
        for payee in payments.owed(*kinds)[:MOST_PEOPLE]
        for kind in kinds
        if payee.due[kind]
    ]
    if not lines:
        raise UserError("Nobody is owed that any more.")
    return _quote(context, lines, by_hand=payments.by_hand)


def quote_one_off(context: ProlificContext, fields: Mapping[str, str]) -> str:
    payments, errors = _fresh_payments(context), {}
    wanted = fields.get("recipient", "").strip().lower()
    found = [
        one
        for one in payments.payees
        if wanted in (one.pid, one.submission and one.submission.id)
        if payments.by_hand or one.submission
    ]
    if not found:
        errors["recipient"] = "Nobody in this study has that Prolific ID. Copy it from the table."
    elif any(one.in_doubt[kind] for one in found for kind in TYPED):
        errors["recipient"] = (
            "An earlier bonus for this person may have been paid. Settle it first."
        )
    typed = fields.get("amount", "").strip().lstrip("$£")
    cents = int(Decimal(typed) * 100) if re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,2})?", typed) else 0
    if not 0 < cents <= 100 * LARGEST_ONE_OFF:
        errors["amount"] = f"Enter an amount from 0.01 to {LARGEST_ONE_OFF}, such as 1.50."
    if (kind := fields.get("kind", Kind.ONE_OFF)) not in TYPED:
        errors["kind"] = "Choose what this bonus does to their reward."
    if errors:
        raise InvalidForm(errors)
    payee = min(found, key=lambda one: one.participant is None)
    # Recorded as the reward where it covers that, so that they are never approved as well.
    owed = payee.due[Kind.REWARD]
    reward = owed if kind == Kind.ONE_OFF and owed <= cents else 0
    parts = {Kind.REWARD: reward, Kind(kind): cents - reward}
    lines = [_payment(payments, payee, one, part) for one, part in parts.items() if part]
    return _quote(context, lines, by_hand=payments.by_hand)


def quote_without(context: ProlificContext, batch_id: str, left_out: Collection[str]) -> str:
    """Return the id of a new quote that lacks these recipients, who are still owed."""
    with context.read() as (db, study):
        batch = find(db, study, batch_id)
    if batch.state != State.QUOTED:
        raise UserError("That batch has been sent, so nobody can be left out of it any more.")
    lines = [
        Payment(
            participant_id=one.participant_id,
            recipient=one.recipient,
            kind=one.kind,
            cents=one.cents,
        )
        for one in batch.payments
        if one.recipient not in left_out
    ]
    if not lines:
        raise UserError(NOBODY_LEFT)
    return _quote(context, lines, by_hand=batch.quote_id is None)


def pay(context: ProlificContext, batch_id: str) -> None:
    """Send a quoted batch, or release its list to paste. A second call does nothing."""
    with context.read() as (db, study):
        batch = find(db, study, batch_id)
    if batch.state != State.QUOTED:
        return
    if batch.quote_id:
        # Someone who was owed their reward may have been approved on Prolific since the quote.
        check(context)
    if not _put_on_record(context, batch_id) or batch.quote_id is None:
        return
    state, note = State.PAID, ""
    try:
        context.prolific.pay_bonuses(batch.quote_id)
    except ProlificError as error:
        state, note = State.UNKNOWN if error.in_doubt else State.NOT_PAID, str(error)
    with context.write() as (db, study):
        batch = find(db, study, batch_id)
        batch.note = note
        if state is not State.UNKNOWN:
            batch.state = state
        log(db, study, context.actor, f"payment {state}", summary(study, batch))


def minutes_to_wait(batch: Batch) -> int:
    waiting = batch.at + ARRIVAL_SECONDS - time.time() if batch.quote_id else 0
    return max(0, math.ceil(waiting / 60))


def find_evidence(context: ProlificContext, batch_id: str) -> dict[str, Evidence]:
    with context.read() as (db, study):
        batch = find(db, study, batch_id)
        others = [one.amounts for one in history(db, study) if _has_first_claim(one, batch)]
        submissions = db.scalars(select(Submission).filter_by(study_id=study.id))
        amounts, pids = batch.amounts, {one.id: one.prolific_pid for one in submissions}

    def evidence(recipient: str) -> Evidence:
        listed, cents = (
            context.prolific.submission(recipient).bonus_payments or [],
            amounts[recipient],
        )
        # A pasted list names the participant, and not the submission.
        names = {recipient, pids.get(recipient, recipient)}
        explained = sum(other.get(name) == cents for other in others for name in names)
        return Evidence(listed, listed.count(cents) > explained)

    with ThreadPoolExecutor(LOOK_UPS_AT_ONCE) as pool:
        return dict(zip(amounts, pool.map(evidence, amounts), strict=True))


def settle(context: ProlificContext, batch_id: str, *, paid: bool) -> None:
    """Whatever is settled as not paid is owed again, so Prolific's own list overrules that."""
    with context.read() as (db, study):
        batch = find(db, study, batch_id)
    if batch.state != State.UNKNOWN:
        return
    arrived = set() if paid else _arrived(context, batch)
    with context.write() as (db, study):
        batch = find(db, study, batch_id)
        if batch.state != State.UNKNOWN:
            return
        batch.state = State.PAID if paid else State.NOT_PAID
        batch.note = f"Marked as {batch.state} by {context.actor}."
        parts = [batch]
        if arrived:
            parts.append(_split_off(batch, arrived))
            db.add(parts[-1])
        for part in parts:
            log(db, study, context.actor, f"marked as {part.state}", summary(study, part))


def summary(study: Study, batch: Batch) -> str:
    kinds = " and ".join(batch.kinds)
    return f"{amount(study, batch.cents)} to {people(len(batch.amounts))} ({kinds})"


def _fresh_payments(context: ProlificContext) -> Payments:
    if not (by_hand := context.by_hand()):
        check(context)
        _catch_up_after_restoring(context)
    with context.read() as (db, study):
        return read_payments(db, study, by_hand=by_hand)


def _catch_up_after_restoring(context: ProlificContext) -> None:
    """Count towards what is owed any bonus that Prolific lists and a restored ledger lacks."""
    with context.read() as (db, study):
        owed = read_payments(db, study).owed(*_BONUSES) if lifecycle.was_restored(db, study) else []
    if not (ids := [one.submission.id for one in owed if one.submission]):
        return
    with ThreadPoolExecutor(LOOK_UPS_AT_ONCE) as pool:
        found = pool.map(context.prolific.submission, ids)
        listed = {id: sum(one.bonus_payments or ()) for id, one in zip(ids, found, strict=True)}
    with context.write() as (db, study):
        payments, lines = read_payments(db, study), []
        for payee in payments.owed(*_BONUSES):
            known = payee.paid + payee.in_doubt
            left = listed.get(payee.submission.id, 0) if payee.submission else 0
            left -= known.total() - known[Kind.APPROVAL]
            for kind in _BONUSES:
                if (cents := min(left, payee.due[kind])) > 0:
                    lines.append(_payment(payments, payee, kind, cents))
                    left -= cents
        if lines:
            note = "Prolific lists these as paid, and the backup that was restored lacked them."
            batch = Batch(
                study_id=study.id, actor=SYSTEM, state=State.PAID, note=note, payments=lines
            )
            db.add(batch)
            log(db, study, SYSTEM, "found payments on Prolific", summary(study, batch))


def _payment(payments: Payments, payee: Payee, kind: Kind, cents: int) -> Payment:
    submission, participant = payee.submission, payee.participant
    recipient = submission.id if submission and not payments.by_hand else payee.pid
    participant_id = participant.id if participant else None
    return Payment(participant_id=participant_id, recipient=recipient, kind=kind, cents=cents)


def _quote(context: ProlificContext, lines: list[Payment], *, by_hand: bool) -> str:
    batch = Batch(study_id=context.study_id, actor=context.actor, payments=lines)
    if not by_hand:
        quote = context.prolific.quote_bonuses(context.prolific_id(), batch.amounts)
        if quote.amount != batch.cents:
            raise UserError(
                f"Prolific read these bonuses as {quote.amount / 100:,.2f} and not "
                f"{batch.cents / 100:,.2f}, so nothing was paid. Tell Prolific's support."
            )
        batch.quote_id, batch.fee_cents = quote.id, quote.total_amount - quote.amount
    with context.write() as (db, _):
        db.add(batch)
    return batch.id


def _put_on_record(context: ProlificContext, batch_id: str) -> bool:
    """Return whether this caller, alone of all who try, may send the batch."""
    with context.write() as (db, study):
        batch = find(db, study, batch_id)
        if batch.state != State.QUOTED:
            return False
        payments = read_payments(db, study, by_hand=batch.quote_id is None)
        due = {one.participant.id: one.due for one in payments.payees if one.participant}
        for payment in batch.payments:
            owed = due.get(payment.participant_id or 0, Counter())[Kind(payment.kind)]
            if payment.kind not in TYPED and owed < payment.cents:
                raise UserError(
                    "What is owed has changed since that total was shown, so nothing was paid. "
                    "Review it again."
                )
        batch.state, batch.actor, batch.at = State.UNKNOWN, context.actor, time.time()
        # The same one-off bonus may be waiting in another tab.
        for other in db.scalars(select(Batch).filter_by(study_id=study.id, state=State.QUOTED)):
            db.delete(other)
        action = "sent a payment" if batch.quote_id else "took a list to pay by hand"
        log(db, study, context.actor, action, summary(study, batch))
        return True


def _has_first_claim(other: Batch, batch: Batch) -> bool:
    """Prolific lists only amounts, so each goes to a paid batch, or else the oldest unknown one."""
    if other is batch or Kind.APPROVAL in other.kinds:
        return False
    older = (other.at, other.id) < (batch.at, batch.id)
    return other.state == State.PAID or (other.state == State.UNKNOWN and older)


def _arrived(context: ProlificContext, batch: Batch) -> set[str]:
    if minutes := minutes_to_wait(batch):
        raise UserError(
            f"Prolific may still be paying these bonuses. Look again in {minutes} min, and mark "
            "them as not paid then."
        )
    if not batch.quote_id:
        return set()
    arrived = {
        recipient for recipient, seen in find_evidence(context, batch.id).items() if seen.arrived
    }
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

"""Approving submissions. Prolific pays for one only once, so this needs no ledger."""

import time
from collections.abc import Collection

from sqlalchemy import update

from app.recruiting.prolific.api import MOST_APPROVALS
from app.recruiting.prolific.client import ProlificError
from app.recruiting.prolific.context import ProlificContext, amount, open_listing, people
from app.recruiting.prolific.payments import (
    APPROVAL_SECONDS,
    Payee,
    Payments,
    Standing,
    read_payments,
)
from app.recruiting.prolific.reconciling import check, check_soon
from app.storage.audit import log
from app.storage.recruiting_tables import Kind, Submission


def to_approve(payments: Payments, *, among: Collection[str] | None = None) -> list[Payee]:
    waiting = payments.standing(Standing.TO_APPROVE)
    if among is not None:
        waiting = [one for one in waiting if one.submission and one.submission.id in among]
    return waiting[:MOST_APPROVALS]


def approve(context: ProlificContext, shown: Collection[str]) -> int:
    """Approve those of the submissions shown that are still owed, and return how many."""
    check(context)
    with context.write() as (db, study):
        waiting = read_payments(db, study).standing(Standing.TO_APPROVE)
        cents = {
            one.submission.id: one.due[Kind.APPROVAL]
            for one in waiting
            if one.submission and one.submission.id in shown
        }
        if not cents:
            return 0
        chosen = update(Submission).where(Submission.id.in_(cents))
        db.execute(chosen.values(approval_sent_at=time.time()))
        detail = f"{people(len(cents))}, {amount(study, sum(cents.values()))}"
        log(db, study, context.actor, "asked Prolific to approve", detail)
    try:
        context.prolific.approve(list(cents))
    except ProlificError as error:
        with context.write() as (db, study):
            # Offered again at once, but still marked as sent, since Prolific may have acted.
            db.execute(chosen.values(approval_sent_at=time.time() - APPROVAL_SECONDS))
            check_soon(open_listing(db, study))
        raise ProlificError(f"{error} Approving again is safe: it can't pay twice.") from None
    with context.write() as (db, study):
        check_soon(open_listing(db, study))
    return len(cents)

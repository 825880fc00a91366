"""Who is owed what: Prolific's submissions beside our records and the ledger. No arm is read."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto
from statistics import median

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.participants import places
from app.recruiting.prolific import statuses
from app.recruiting.prolific.context import listed
from app.recruiting.prolific.recognition import entrants
from app.recruiting.prolific.study_links import codes
from app.storage.recruiting_tables import Batch, Kind, Listing, Payment, State, Submission
from app.storage.tables import Participant, Study
from app.studies import lifecycle
from app.studies.records.statuses import Exit, status_column
from study.protocol.cost import MINIMUM_HOURLY

# Prolific approves in the background. After this long, an approval is offered again.
APPROVAL_SECONDS = 600


class Standing(Enum):
    """Where someone's reward stands, with those that need a person first."""

    PAID_TWICE = auto()
    UNKNOWN_STATUS = auto()
    NOT_PAID_IN_FULL = auto()
    NEEDS_TOKEN = auto()
    NEEDS_EXPORT = auto()
    TO_DECIDE = auto()
    NOT_ON_PROLIFIC = auto()
    OWED_AS_BONUS = auto()
    TO_APPROVE = auto()
    IN_DOUBT = auto()
    APPROVAL_SENT = auto()
    AWAITING_CODE = auto()
    NOT_CHECKED = auto()
    UNFINISHED = auto()
    MADE_UP_FOR = auto()
    PAID = auto()
    NOT_OWED = auto()


_OUTSTANDING = (
    Standing.UNKNOWN_STATUS,
    Standing.NOT_PAID_IN_FULL,
    Standing.NEEDS_TOKEN,
    Standing.NEEDS_EXPORT,
    Standing.OWED_AS_BONUS,
    Standing.TO_APPROVE,
    Standing.APPROVAL_SENT,
    Standing.AWAITING_CODE,
    Standing.NOT_CHECKED,
)


@dataclass
class Payee:
    """A participant, a submission, or one of each."""

    participant: Participant | None
    submission: Submission | None
    owed_pay: bool = False
    # A decision's bonus tells the outcome, so it is neither shown nor paid while that is masked.
    bonus_held: bool = False
    # The ledger's amounts: those that were paid, and those that may have been.
    paid: Counter[Kind] = field(default_factory=Counter)
    in_doubt: Counter[Kind] = field(default_factory=Counter)
    due: Counter[Kind] = field(default_factory=Counter)
    standing: Standing = Standing.NOT_OWED
    code_matches: bool | None = None

    @property
    def pid(self) -> str:
        known = self.submission or self.participant
        assert known
        assert known.prolific_pid
        return known.prolific_pid

    @property
    def exit(self) -> Exit | None:
        exit = self.participant and self.participant.exit
        return Exit(exit).shown_as if exit else None

    @property
    def status(self) -> str | None:
        return self.submission.status if self.submission else None

    @property
    def has_code(self) -> bool:
        """Whether they saw a completion code, without which they are unlikely to be approvable."""
        person = self.participant
        if person and person.exit == Exit.WITHDRAWN and person.exited_at:
            # A researcher may have withdrawn them long after they left.
            return (
                person.exited_at - person.idle_since < 60 * person.plan.protocol.sample.idle_minutes
            )
        return self.exit is not None

    def bonuses(self, amounts: Counter[Kind]) -> int:
        """Return the part of these amounts that is a bonus and may be shown."""
        return (
            amounts.total()
            - amounts[Kind.APPROVAL]
            - (amounts[Kind.DECISION] if self.bonus_held else 0)
        )

    @property
    def outstanding(self) -> bool:
        return self.owed_pay and (
            self.standing in _OUTSTANDING or bool(self.due) or self.bonus_held
        )

    @property
    def uses_a_prolific_place(self) -> bool:
        """Whether the place is gone for good. One that may yet be returned is not."""
        handing_in = self.has_code and self.status in statuses.UNDER_WAY
        to_be_paid = handing_in or self.status == statuses.AWAITING_REVIEW
        return self.status in statuses.KEEPS_PLACE or (to_be_paid and self.owed_pay)


@dataclass(frozen=True)
class Pace:
    median_seconds: float
    hourly_cents: int
    minimum_hourly_cents: int
    # The least reward that reaches the minimum.
    fair_cents: int


@dataclass(frozen=True)
class Payments:
    listing: Listing | None
    by_hand: bool
    payees: list[Payee]
    reward_cents: int
    pace: Pace | None

    def standing(self, standing: Standing) -> list[Payee]:
        return [payee for payee in self.payees if payee.standing is standing]

    @property
    def topped_up_before(self) -> int:
        """How many had a top-up on an approved reward, which an adjustment would pay again."""
        return sum(one.paid[Kind.TOP_UP] > 0 and not one.paid[Kind.REWARD] for one in self.payees)

    def owed(self, *kinds: Kind) -> list[Payee]:
        return [payee for payee in self.payees if any(payee.due[kind] for kind in kinds)]

    def due(self, *kinds: Kind) -> int:
        return sum(payee.due[kind] for payee in self.payees for kind in kinds)


def read_payments(db: Session, study: Study, *, by_hand: bool = False) -> Payments:
    listing, stored = listed(db, study), db.get(Listing, study.id)
    by_hand = by_hand or listing is None
    payees = [] if study.simulated or (stored and stored.forgotten) else _pair(db, study)
    _enter_ledger(db, study, payees, checked_at=stored.checked_at if stored else 0)
    protocol, our_codes = study.current.plan.protocol, codes(study)
    reward = listing.reward_cents if listing else protocol.payment.reward_cents
    pace = _pace(payees, reward, protocol.payment.currency)
    payments = Payments(listing, by_hand, payees, reward, pace)
    approvals = Counter(one.pid for one in payees if one.status == statuses.APPROVED)
    for payee in payees:
        payee.code_matches = _code_matches(payee, our_codes)
        payee.standing = _standing(payee, payments, approvals[payee.pid])
        payee.due = _due(payee, payments)
    # By id, since the order of arrival is the order of the sequence of arms.
    payees.sort(key=lambda payee: (payee.standing.value, payee.pid))
    return payments


def _pair(db: Session, study: Study) -> list[Payee]:
    rows = db.scalars(select(Submission).filter_by(study_id=study.id))
    by_person: defaultdict[str | None, list[Submission]] = defaultdict(list)
    for row in rows:
        by_person[row.prolific_pid].append(row)
    payees, masked = [], lifecycle.is_masked(db, study)
    everyone = entrants(study).add_columns(status_column(db, study))
    for person, status in db.execute(everyone):
        theirs = by_person[person.prolific_pid]
        theirs.sort(key=lambda one: one.id != person.prolific_submission)
        # They may have handed in their code under a second submission, which then pays them.
        if own := max(theirs, key=_nearness_to_pay, default=None):
            theirs.remove(own)
        has_bonus = (
            person.assignment is not None and person.plan.protocol.payment.decision == "bonus"
        )
        payees.append(Payee(person, own, places.is_owed_pay(person, status), masked and has_bonus))
    return payees + [Payee(None, one) for left in by_person.values() for one in left]


def _nearness_to_pay(submission: Submission) -> tuple[bool, ...]:
    live = submission.status not in statuses.GIVEN_UP
    return (
        submission.status == statuses.APPROVED,
        submission.status in statuses.PAID_IN_FULL_OR_PART,
        live and submission.approval_sent_at > 0,
        live,
    )


def _enter_ledger(db: Session, study: Study, payees: list[Payee], *, checked_at: float) -> None:
    ours = {one.participant.id: one for one in payees if one.participant}
    theirs = {one.submission.id: one for one in payees if one.submission}
    sent = Batch.state.in_([State.PAID, State.UNKNOWN])
    lines = select(Payment, Batch.state, Batch.at).join(Batch)
    for payment, state, at in db.execute(lines.where(Batch.study_id == study.id, sent)):
        payee = ours.get(payment.participant_id or 0) or theirs.get(payment.recipient or "")
        # A pasted approval may not have worked, so it counts only until Prolific is next read.
        if not payee or (payment.kind == Kind.APPROVAL and payee.submission and at <= checked_at):
            continue
        amounts = payee.paid if state == State.PAID else payee.in_doubt
        amounts[Kind(payment.kind)] += payment.cents


def _code_matches(payee: Payee, our_codes: dict[Exit, str]) -> bool | None:
    participant, submission = payee.participant, payee.submission
    if not (participant and payee.exit and submission and submission.code):
        return None
    entered = submission.code.strip().upper()
    # Someone who withdrew afterwards has handed in the code of their first exit.
    if participant.withdrawn_at:
        return entered in our_codes.values()
    return entered == our_codes[payee.exit]


def _standing(payee: Payee, payments: Payments, times_approved: int) -> Standing:
    status, person = payee.status, payee.participant
    as_bonus = payee.paid[Kind.REWARD] + payee.paid[Kind.SETTLEMENT]
    if status == statuses.APPROVED and (as_bonus or times_approved > 1):
        return Standing.PAID_TWICE
    if as_bonus and status == statuses.AWAITING_REVIEW:
        # Left alone, Prolific would approve it and pay them again.
        return Standing.TO_DECIDE
    if person and person.unrecognised_at:
        return Standing.NOT_ON_PROLIFIC
    if as_bonus or payee.paid[Kind.APPROVAL] or status == statuses.APPROVED:
        return Standing.PAID
    if any(payee.in_doubt[kind] for kind in (Kind.REWARD, Kind.SETTLEMENT, Kind.APPROVAL)):
        return Standing.IN_DOUBT
    if status and status not in statuses.OF_A_SUBMISSION:
        return Standing.UNKNOWN_STATUS
    if status is None and not payments.by_hand:
        return Standing.NOT_CHECKED
    if payee.owed_pay and payments.reward_cents:
        return _standing_when_owed(payee, payments)
    if status in statuses.PAID_IN_FULL_OR_PART:
        return Standing.PAID
    if person and not (person.exit or payee.owed_pay) and (person.assignment or person.chat_slots):
        return Standing.UNFINISHED
    if status == statuses.AWAITING_REVIEW:
        return Standing.TO_DECIDE
    unfinished = payee.exit is None and (status is None or status in statuses.UNDER_WAY)
    return Standing.UNFINISHED if unfinished else Standing.NOT_OWED


def _standing_when_owed(payee: Payee, payments: Payments) -> Standing:
    status = payee.status
    if status in (*statuses.PAID_IN_FULL_OR_PART, statuses.REJECTED):
        return Standing.MADE_UP_FOR if payee.paid[Kind.ONE_OFF] else Standing.NOT_PAID_IN_FULL
    if status in (*statuses.GIVEN_UP, None) and payee.paid[Kind.ONE_OFF] >= payments.reward_cents:
        return Standing.MADE_UP_FOR
    if status in statuses.GIVEN_UP or (status is None and not payee.has_code):
        # Without the token our status is old, and they may have been approved since.
        if payments.by_hand and payments.listing:
            return Standing.NEEDS_TOKEN
        # A submission that is still live may yet be approved, which would pay them twice.
        return Standing.OWED_AS_BONUS if status else Standing.NEEDS_EXPORT
    # By hand, a status that is under way may be old too, so whoever got a code is offered.
    if status in statuses.UNDER_WAY and not (payments.by_hand and payee.has_code):
        return Standing.AWAITING_CODE
    if payments.by_hand or payee.submission is None:
        return Standing.TO_APPROVE
    sent = payee.submission.approval_sent_at > time.time() - APPROVAL_SECONDS
    return Standing.APPROVAL_SENT if sent else Standing.TO_APPROVE


def _due(payee: Payee, payments: Payments) -> Counter[Kind]:
    person, sent = payee.participant, payee.paid + payee.in_doubt
    if not (person and payee.owed_pay and (payments.by_hand or payee.submission)):
        return Counter()
    earned = Counter({Kind.DECISION: 0 if payee.bonus_held else places.bonus_cents(person)})
    if payee.standing is Standing.OWED_AS_BONUS:
        earned[Kind.REWARD] = payments.reward_cents - sent[Kind.ONE_OFF]
    elif payee.standing is Standing.TO_APPROVE:
        earned[Kind.APPROVAL] = payments.reward_cents
    # Prolific mends underpayment by an adjustment to every approved reward. It misses a reward
    # that went as a bonus, so only that is topped up, and only for those who spent the time.
    missed = payee.standing is Standing.PAID and sent[Kind.REWARD] and not sent[Kind.SETTLEMENT]
    if payments.pace and missed and person.assignment and payee.exit not in (None, Exit.WITHDRAWN):
        earned[Kind.TOP_UP] = payments.pace.fair_cents - sent[Kind.REWARD] - sent[Kind.ONE_OFF]
    return earned - sent


def _pace(payees: list[Payee], reward: int, currency: str) -> Pace | None:
    completed = [one for one in payees if one.exit is Exit.COMPLETED and one.owed_pay]
    times = [seconds for one in completed if (seconds := _time(one))]
    if not times:
        return None
    seconds, minimum = max(1, round(median(times))), 100 * MINIMUM_HOURLY[currency]
    return Pace(seconds, reward * 3600 // seconds, minimum, math.ceil(minimum * seconds / 3600))


def _time(payee: Payee) -> float | None:
    """Prolific's clock where we have it, since that is the one that its rule goes by."""
    if payee.submission:
        return payee.submission.seconds
    participant = payee.participant
    assert participant
    return participant.exited_at and participant.exited_at - participant.arrived_at

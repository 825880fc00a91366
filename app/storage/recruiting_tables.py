"""The tables of one-use links, of Prolific's records and of payments, in cents or pence."""

import secrets
import time
from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.storage.base import Base
from app.storage.tables import Participant, Study


class Invitation(Base):
    """A link that admits one person, with no Prolific."""

    __tablename__ = "invitations"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    token: Mapped[str] = mapped_column(unique=True)
    participant_id: Mapped[int | None] = mapped_column(ForeignKey("participants.id"))

    study: Mapped[Study] = relationship()
    participant: Mapped[Participant | None] = relationship()


class Listing(Base):
    """A study's dealings with Prolific. Without `prolific_id`, it is run there by hand."""

    __tablename__ = "prolific_listings"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    # Whether each other study's participants are kept out, by that study's id.
    exclusions: Mapped[dict[str, Any]] = mapped_column(default=dict)
    # Stored before a draft is asked for, so that the draft can be found if the reply is lost.
    internal_name: Mapped[str | None]
    creating_until: Mapped[float] = mapped_column(default=0)
    prolific_id: Mapped[str | None]

    # As Prolific last reported them.
    status: Mapped[str] = mapped_column(default="")
    link: Mapped[str] = mapped_column(default="")
    signed: Mapped[bool] = mapped_column(default=False)
    places: Mapped[int] = mapped_column(default=0)
    reward_cents: Mapped[int] = mapped_column(default=0)

    # When the latest complete reading of the submissions began, or an export's latest time.
    checked_at: Mapped[float] = mapped_column(default=0)
    check_due_at: Mapped[float] = mapped_column(default=0)
    check_error: Mapped[str | None]
    hook_workspace: Mapped[str | None]
    hook_target: Mapped[str | None]
    hook_secret: Mapped[str | None]
    # Once the ids are deleted, nothing may fetch them again.
    forgotten: Mapped[bool] = mapped_column(default=False)

    study: Mapped[Study] = relationship()


class Submission(Base):
    __tablename__ = "prolific_submissions"

    id: Mapped[str] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    prolific_pid: Mapped[str]
    # Prolific's own word, kept even when we don't know it.
    status: Mapped[str]
    code: Mapped[str | None]
    seconds: Mapped[float | None]
    approval_sent_at: Mapped[float] = mapped_column(default=0)


class Kind(StrEnum):
    # The reward, in a study whose approvals are pasted into Prolific.
    APPROVAL = "approval"
    # The reward, for someone whose submission can no longer be approved.
    REWARD = "reward"
    DECISION = "decision"
    TOP_UP = "top-up"
    # The rest are amounts that a researcher types. This one counts towards a reward that can't
    # be approved, a settlement stands for the whole reward, and an extra leaves it owed.
    ONE_OFF = "one-off"
    SETTLEMENT = "settlement"
    EXTRA = "extra"


TYPED = (Kind.ONE_OFF, Kind.SETTLEMENT, Kind.EXTRA)


class State(StrEnum):
    QUOTED = "quoted"
    # From just before the money may move until we know that it did, or did not.
    UNKNOWN = "unknown"
    PAID = "paid"
    NOT_PAID = "not paid"


class Batch(Base):
    """Payments that are confirmed together, and sent at most once."""

    __tablename__ = "payment_batches"

    # Random, so that the page of a discarded quote can never confirm another.
    id: Mapped[str] = mapped_column(primary_key=True, default=lambda: secrets.token_hex(8))
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    state: Mapped[str] = mapped_column(default=State.QUOTED)
    # Prolific's id for it. None for a list that is pasted by hand.
    quote_id: Mapped[str | None]
    fee_cents: Mapped[int] = mapped_column(default=0)
    actor: Mapped[str]
    note: Mapped[str] = mapped_column(default="")
    # When it was quoted, and then when it was sent.
    at: Mapped[float] = mapped_column(default=time.time)

    payments: Mapped[list["Payment"]] = relationship(
        order_by="Payment.id", cascade="all, delete-orphan", lazy="selectin"
    )

    @property
    def cents(self) -> int:
        return sum(payment.cents for payment in self.payments)

    @property
    def kinds(self) -> list[Kind]:
        return [kind for kind in Kind if any(one.kind == kind for one in self.payments)]

    @property
    def amounts(self) -> dict[str, int]:
        """What each recipient gets, leaving out those whose ids have been deleted."""
        amounts: dict[str, int] = {}
        for payment in self.payments:
            if payment.recipient:
                amounts[payment.recipient] = amounts.get(payment.recipient, 0) + payment.cents
        return amounts


class Payment(Base):
    __tablename__ = "payments"

    id: Mapped[int] = mapped_column(primary_key=True)
    batch_id: Mapped[str] = mapped_column(ForeignKey("payment_batches.id"), index=True)
    # None for a submission of which we have no record.
    participant_id: Mapped[int | None] = mapped_column(ForeignKey("participants.id"), index=True)
    # The id that Prolific was given: the submission's, or in a pasted list the participant's.
    recipient: Mapped[str | None]
    kind: Mapped[str]
    cents: Mapped[int]


class Demographics(Base):
    __tablename__ = "demographics"

    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"), primary_key=True)
    answers: Mapped[dict[str, Any]]

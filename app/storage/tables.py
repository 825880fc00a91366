"""The tables of studies and their participants. The `*_tables` modules have the others."""

import time
from enum import StrEnum
from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import JSON, ForeignKey, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.storage.base import Base, Leased
from study.dialogue.episode import Event
from study.protocol.publishing import Aliases
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import STORED

EVENT: TypeAdapter[Event] = TypeAdapter(Event)


class Status(StrEnum):
    DRAFT = "draft"
    REGISTERED = "registered"
    OPEN = "open"
    PAUSED = "paused"
    CLOSED = "closed"


class Study(Base):
    __tablename__ = "studies"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    status: Mapped[str]
    # Secret until the study closes.
    seed: Mapped[str]
    created_at: Mapped[float] = mapped_column(default=time.time)
    # A pilot is a study of its own, so its people can never mix with the main study's.
    pilot_of_id: Mapped[int | None] = mapped_column(ForeignKey("studies.id"))
    # Only moves it down the list. Nothing deletes a study, since that could hide a result.
    archived: Mapped[bool] = mapped_column(default=False, server_default=false())
    # Whether the recruiter limits how many people are under way, so that we need not.
    recruiter_holds_places: Mapped[bool] = mapped_column(default=False, server_default=false())
    # The most US dollars that its models may cost, with those of its pilots and rehearsals.
    budget: Mapped[float | None]

    versions: Mapped[list["ProtocolVersion"]] = relationship(
        order_by="ProtocolVersion.number", back_populates="study", cascade="all, delete-orphan"
    )
    working_copy: Mapped["WorkingCopy | None"] = relationship(cascade="all, delete-orphan")
    data_lock: Mapped["DataLock | None"] = relationship()
    pilot_of: Mapped["Study | None"] = relationship(remote_side=[id], back_populates="pilots")
    pilots: Mapped[list["Study"]] = relationship(order_by=id, back_populates="pilot_of")
    rehearsal: Mapped["Rehearsal | None"] = relationship(
        foreign_keys="Rehearsal.study_id", back_populates="study", lazy="joined"
    )

    @property
    def current(self) -> "ProtocolVersion":
        return self.versions[-1]

    @property
    def simulated(self) -> bool:
        return self.rehearsal is not None

    @property
    def is_pilot(self) -> bool:
        return self.pilot_of_id is not None

    @property
    def is_copy(self) -> bool:
        return self.simulated or self.is_pilot

    @property
    def locked(self) -> bool:
        """Whether data collection is over. A pilot or a rehearsal only has to be closed."""
        return self.status == Status.CLOSED and (self.is_copy or self.data_lock is not None)

    @property
    def registered_versions(self) -> list["ProtocolVersion"]:
        """The registration, and then each amendment."""
        return [version for version in self.versions if version.registered]


class ProtocolVersion(Base):
    __tablename__ = "protocol_versions"
    __table_args__ = (UniqueConstraint("study_id", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    number: Mapped[int]
    # The very text that was hashed, with aliases in place of paths and private addresses.
    canonical: Mapped[str]
    # What the aliases stand for. It is never exported. None if 0.1.0 stored the plan whole.
    aliases_json: Mapped[str | None]
    sha256: Mapped[str]
    registered: Mapped[bool]
    registry_link: Mapped[str | None]
    created_at: Mapped[float] = mapped_column(default=time.time)

    study: Mapped[Study] = relationship(back_populates="versions")
    amendment: Mapped["Amendment | None"] = relationship()

    @property
    def plan(self) -> ResolvedProtocol:
        return parsed_plan(self.canonical, self.aliases_json)

    @property
    def published_plan(self) -> ResolvedProtocol:
        return parsed_plan(self.canonical, None)

    @property
    def aliases(self) -> Aliases:
        return Aliases.from_json(self.aliases_json)

    @property
    def edition(self) -> int:
        """1 for what was registered, and one more for each amendment. Drafts are not counted."""
        return self.study.registered_versions.index(self) + 1 if self.registered else 1


class Amendment(Base):
    __tablename__ = "amendments"

    version_id: Mapped[int] = mapped_column(ForeignKey("protocol_versions.id"), primary_key=True)
    author: Mapped[str]
    reason: Mapped[str]
    enrolled: Mapped[int]
    after_unblinding: Mapped[bool]


class WorkingCopy(Base):
    """Edits that are not in force: a draft whose parts don't fit yet, or an amendment to come."""

    __tablename__ = "working_copies"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    protocol: Mapped[dict[str, Any]]


@lru_cache(maxsize=128)
def parsed_plan(canonical: str, aliases_json: str | None) -> ResolvedProtocol:
    published = ResolvedProtocol.model_validate_json(canonical, context=STORED)
    return Aliases.from_json(aliases_json).restore(published)


class Rehearsal(Leased, Base):
    """Marks a study as a copy that simulated participants take."""

    __tablename__ = "rehearsals"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    source_id: Mapped[int | None] = mapped_column(ForeignKey("studies.id"))
    scripted: Mapped[bool]
    concurrency: Mapped[int]
    error: Mapped[str | None]

    study: Mapped[Study] = relationship(foreign_keys=[study_id], back_populates="rehearsal")
    source: Mapped[Study | None] = relationship(foreign_keys=[source_id])


class Participant(Base):
    __tablename__ = "participants"
    __table_args__ = (UniqueConstraint("study_id", "prolific_pid", "preview"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    version_id: Mapped[int] = mapped_column(ForeignKey("protocol_versions.id"))
    # The secret in the address of their pages.
    token: Mapped[str] = mapped_column(unique=True)
    pseudonym: Mapped[str] = mapped_column(unique=True)
    # The name of the recruiter that sent them.
    recruiter: Mapped[str]
    # None unless they came by a link from Prolific, and again once retention has removed them.
    prolific_pid: Mapped[str | None]
    prolific_study: Mapped[str | None]
    prolific_submission: Mapped[str | None]
    preview: Mapped[bool]
    arrived_at: Mapped[float] = mapped_column(default=time.time)
    # Moved forward past our own downtime and slow replies, which are not their idleness.
    idle_since: Mapped[float] = mapped_column(default=time.time)
    exit: Mapped[str | None]
    exited_at: Mapped[float | None]
    # Fixed at their exit, so that it is still owed after a withdrawal has deleted its basis.
    bonus_cents: Mapped[int] = mapped_column(default=0, server_default="0")
    withdrawn_at: Mapped[float | None]
    # When their recruiter was found not to know them.
    unrecognised_at: Mapped[float | None]

    study: Mapped[Study] = relationship()
    version: Mapped[ProtocolVersion] = relationship()
    assignment: Mapped["Assignment | None"] = relationship(lazy="joined")
    reply_job: Mapped["ReplyJob | None"] = relationship(lazy="joined", cascade="all, delete-orphan")
    chat_slots: Mapped[list["ChatSlot"]] = relationship(cascade="all, delete-orphan")
    forms: Mapped[list["Form"]] = relationship(order_by="Form.id")
    records: Mapped[list["EventRecord"]] = relationship(order_by="EventRecord.position")
    ratings: Mapped[list["Rating"]] = relationship(order_by="Rating.id", viewonly=True)
    at_lock: Mapped["LockedVisit | None"] = relationship(viewonly=True)

    @property
    def plan(self) -> ResolvedProtocol:
        return self.version.plan

    @property
    def events(self) -> list[Event]:
        return [EVENT.validate_python(record.event) for record in self.records]

    @property
    def answers(self) -> dict[str, dict[str, Any]]:
        return {form.name: form.answers for form in self.forms}

    def record(self, event: Event, *, signals: dict[str, Any], key: str | None = None) -> None:
        stored = EVENT.dump_python(event, mode="json")
        position = len(self.records)
        self.records.append(EventRecord(position=position, event=stored, signals=signals, key=key))


class Assignment(Base):
    __tablename__ = "assignments"
    __table_args__ = (UniqueConstraint("study_id", "stratum", "slot"),)

    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"), primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    stratum: Mapped[str]
    # None for a preview, which takes no place in the sequence.
    slot: Mapped[int | None]
    arm: Mapped[str]
    scenario: Mapped[str]
    # Which of the arm's, counted from 0.
    checkpoint: Mapped[int] = mapped_column(default=0, server_default="0")
    at: Mapped[float] = mapped_column(default=time.time)
    waiting_seconds: Mapped[float] = mapped_column(default=0, server_default="0")


class ChatLimit(Base):
    """The most chats that a model server is given at once, over all studies."""

    __tablename__ = "chat_limits"

    server: Mapped[str] = mapped_column(primary_key=True)
    chats: Mapped[int]


class ChatSlot(Base):
    """A chat on a model server, or a place in the waiting room for one."""

    __tablename__ = "seats"

    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"), primary_key=True)
    server: Mapped[str] = mapped_column(primary_key=True)
    # None once they are chatting.
    waiting_since: Mapped[float | None]


class Form(Base):
    __tablename__ = "forms"
    __table_args__ = (UniqueConstraint("participant_id", "name"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"))
    name: Mapped[str]
    answers: Mapped[dict[str, Any]]
    signals: Mapped[dict[str, Any]]
    at: Mapped[float] = mapped_column(default=time.time)


class EventRecord(Base):
    __tablename__ = "events"
    __table_args__ = (UniqueConstraint("participant_id", "key"),)

    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"), primary_key=True)
    # As part of the primary key, this admits one finished reply however many workers try.
    position: Mapped[int] = mapped_column(primary_key=True)
    # The browser's key for a message, so that sending it again does no harm.
    key: Mapped[str | None]
    event: Mapped[dict[str, Any]]
    signals: Mapped[dict[str, Any]]
    at: Mapped[float] = mapped_column(default=time.time)


class ReplyJob(Leased, Base):
    __tablename__ = "reply_jobs"

    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"), primary_key=True)
    takeovers: Mapped[int] = mapped_column(default=0)
    # While the model is failing, the `Failed` event, as JSON, that Stop would end the chat with.
    failure: Mapped[str | None]


class ProblemReport(Base):
    __tablename__ = "problem_reports"

    id: Mapped[int] = mapped_column(primary_key=True)
    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"), index=True)
    text: Mapped[str]
    at: Mapped[float] = mapped_column(default=time.time)


class Rater(Base):
    __tablename__ = "raters"
    __table_args__ = (UniqueConstraint("study_id", "label"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    label: Mapped[str]
    # The secret in the address of their pages. None once the link is revoked.
    token: Mapped[str | None] = mapped_column(unique=True)

    study: Mapped[Study] = relationship()


class Rating(Base):
    __tablename__ = "ratings"
    __table_args__ = (UniqueConstraint("participant_id", "rater_id"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"))
    rater_id: Mapped[int] = mapped_column(ForeignKey("raters.id"), index=True)
    shown_at: Mapped[float] = mapped_column(default=time.time)
    # Both are None while the transcript is before the rater.
    answers: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    answered_at: Mapped[float | None]

    participant: Mapped[Participant] = relationship()
    rater: Mapped[Rater] = relationship()


class DataLock(Base):
    """Fixes the plan and the data of a study's primary analysis. Nothing undoes it."""

    __tablename__ = "data_locks"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("protocol_versions.id"))
    at: Mapped[float] = mapped_column(default=time.time)
    # For the report, if the lock did not follow the registered rule.
    deviation: Mapped[str] = mapped_column(default="")

    version: Mapped[ProtocolVersion] = relationship()


class LockedVisit(Base):
    """How far someone had got at the lock. Records only grow, so counts say which came before."""

    __tablename__ = "locked_visits"

    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"), primary_key=True)
    status: Mapped[str]
    forms: Mapped[int]
    events: Mapped[int]
    # The names of the questions that each rater had answered, by the rater's id.
    ratings: Mapped[dict[str, Any]]


class Heartbeat(Base):
    """One row: when any worker was last known to be up."""

    __tablename__ = "heartbeat"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]


class LogEntry(Base):
    __tablename__ = "study_log"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int | None] = mapped_column(ForeignKey("studies.id"), index=True)
    actor: Mapped[str]
    action: Mapped[str]
    detail: Mapped[str] = mapped_column(default="")
    at: Mapped[float] = mapped_column(default=time.time)

    study: Mapped[Study | None] = relationship()


class KeptChat(Base):
    """A study's chat settings from before its task was changed, in case it is changed back."""

    __tablename__ = "kept_chats"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    settings: Mapped[dict[str, Any]]

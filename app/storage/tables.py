"""The schema. Times are seconds since the epoch. Only `migrations/` changes a database."""

import time
from enum import StrEnum
from functools import lru_cache
from typing import Any, ClassVar

from pydantic import TypeAdapter
from sqlalchemy import JSON, Double, ForeignKey, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from study.dialogue.episode import Event
from study.protocol.plan import Plan
from study.protocol.schema import STORED

EVENT: TypeAdapter[Event] = TypeAdapter(Event)


class Status(StrEnum):
    DRAFT = "draft"
    REGISTERED = "registered"
    OPEN = "open"
    PAUSED = "paused"
    CLOSED = "closed"


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {str: Text, float: Double, dict[str, Any]: JSON}


class Study(Base):
    __tablename__ = "studies"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    status: Mapped[str]
    # Secret until the study closes.
    seed: Mapped[str]
    created_at: Mapped[float] = mapped_column(default=time.time)

    versions: Mapped[list["ProtocolVersion"]] = relationship(order_by="ProtocolVersion.number")
    rehearsal: Mapped["Rehearsal | None"] = relationship(
        foreign_keys="Rehearsal.study_id", back_populates="study", lazy="joined"
    )

    @property
    def current(self) -> "ProtocolVersion":
        return self.versions[-1]

    @property
    def simulated(self) -> bool:
        return self.rehearsal is not None


class ProtocolVersion(Base):
    __tablename__ = "protocol_versions"
    __table_args__ = (UniqueConstraint("study_id", "number"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    number: Mapped[int]
    # The very text that was hashed.
    canonical: Mapped[str]
    sha256: Mapped[str]
    registered: Mapped[bool]
    registry_link: Mapped[str | None]
    created_at: Mapped[float] = mapped_column(default=time.time)

    @property
    def plan(self) -> Plan:
        return _parsed_plan(self.canonical)


@lru_cache(maxsize=128)
def _parsed_plan(canonical: str) -> Plan:
    return Plan.model_validate_json(canonical, context=STORED)


class Rehearsal(Base):
    """Marks a study as a copy that simulated participants take."""

    __tablename__ = "rehearsals"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    source_id: Mapped[int | None] = mapped_column(ForeignKey("studies.id"))
    scripted: Mapped[bool]
    concurrency: Mapped[int]
    error: Mapped[str | None]
    lease_until: Mapped[float] = mapped_column(default=0)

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
    prolific_pid: Mapped[str]
    prolific_study: Mapped[str]
    prolific_submission: Mapped[str]
    preview: Mapped[bool]
    arrived_at: Mapped[float] = mapped_column(default=time.time)
    # Moved forward past our own downtime and slow replies, which are not their idleness.
    idle_since: Mapped[float] = mapped_column(default=time.time)
    exit: Mapped[str | None]
    exited_at: Mapped[float | None]

    study: Mapped[Study] = relationship()
    version: Mapped[ProtocolVersion] = relationship()
    assignment: Mapped["Assignment | None"] = relationship(lazy="joined")
    reply_job: Mapped["ReplyJob | None"] = relationship(lazy="joined", cascade="all, delete-orphan")
    forms: Mapped[list["Form"]] = relationship(order_by="Form.id")
    records: Mapped[list["EventRecord"]] = relationship(order_by="EventRecord.position")

    @property
    def plan(self) -> Plan:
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
    at: Mapped[float] = mapped_column(default=time.time)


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


class ReplyJob(Base):
    __tablename__ = "reply_jobs"

    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"), primary_key=True)
    worker: Mapped[str]
    lease_until: Mapped[float]
    takeovers: Mapped[int] = mapped_column(default=0)


class ProblemReport(Base):
    __tablename__ = "problem_reports"

    id: Mapped[int] = mapped_column(primary_key=True)
    participant_id: Mapped[int] = mapped_column(ForeignKey("participants.id"), index=True)
    text: Mapped[str]
    at: Mapped[float] = mapped_column(default=time.time)


class Heartbeat(Base):
    """One row: when any worker was last known to be up."""

    __tablename__ = "heartbeat"

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]


class Researcher(Base):
    __tablename__ = "researchers"

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str | None]
    sign_in_tries: Mapped[int] = mapped_column(default=0)
    last_try_at: Mapped[float] = mapped_column(default=0)


class Pass(Base):
    """A console session, or a one-time link that can be exchanged for one."""

    __tablename__ = "passes"

    token_sha256: Mapped[str] = mapped_column(primary_key=True)
    researcher_id: Mapped[int] = mapped_column(ForeignKey("researchers.id"))
    one_time: Mapped[bool]
    expires_at: Mapped[float]

    researcher: Mapped[Researcher] = relationship(lazy="joined")


class LogEntry(Base):
    __tablename__ = "study_log"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    actor: Mapped[str]
    action: Mapped[str]
    detail: Mapped[str] = mapped_column(default="")
    at: Mapped[float] = mapped_column(default=time.time)

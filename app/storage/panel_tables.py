"""What a study keeps of its panel, of the runs behind its arms, and of what its models use."""

import time
from typing import Any

from sqlalchemy import JSON, ForeignKey, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column

from app.storage.base import Base, Leased


class EpisodeRecord(Base):
    """Rows are only added. A key gets another attempt after a failure, or for another model."""

    __tablename__ = "panel_episodes"
    __table_args__ = (UniqueConstraint("study_id", "key", "attempt"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"))
    key: Mapped[str]
    attempt: Mapped[int]
    # Of the job that played it, and 0 for one that came with a run.
    round: Mapped[int]
    episode: Mapped[dict[str, Any]] = mapped_column(deferred=True)
    # Apart from the episode, so that progress is cheap to read. None for a failure.
    outcomes: Mapped[dict[str, Any] | None] = mapped_column(JSON(none_as_null=True))
    tokens: Mapped[int]
    # The names that the servers answered with. None for an episode that came with a run.
    arm_model: Mapped[str | None]
    simulator_model: Mapped[str | None]
    post_hoc: Mapped[bool]
    at: Mapped[float] = mapped_column(default=time.time)

    @property
    def failed(self) -> bool:
        return self.outcomes is None


class PanelJob(Leased, Base):
    __tablename__ = "panel_jobs"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    # One more for each start. A round tries each episode once, however often it is taken over.
    round: Mapped[int]
    running: Mapped[bool]
    # The episodes that the researcher agreed to pay for.
    schedule_sha256: Mapped[str]
    # Why it ended early. This never names an arm; `culprit` may, and is hidden while that tells.
    problem: Mapped[str | None]
    culprit: Mapped[str | None]
    # Whether its requests are being held back by a rate limit or a cap.
    waiting: Mapped[bool] = mapped_column(default=False, server_default=false())


class KeptRun(Base):
    __tablename__ = "kept_runs"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    sha256: Mapped[str] = mapped_column(primary_key=True)
    # The very text that was hashed.
    record: Mapped[str]


class UsageRecord(Base):
    """What one model used in a few seconds. It names no person, and so outlasts a withdrawal."""

    __tablename__ = "model_usage"

    id: Mapped[int] = mapped_column(primary_key=True)
    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), index=True)
    purpose: Mapped[str]
    role: Mapped[str]
    name: Mapped[str]
    # The fields of `Usage`.
    requests: Mapped[int]
    prompt_tokens: Mapped[int]
    reply_tokens: Mapped[int]
    reasoning_tokens: Mapped[int]
    estimated: Mapped[int]
    dollars: Mapped[float | None]
    at: Mapped[float] = mapped_column(default=time.time)

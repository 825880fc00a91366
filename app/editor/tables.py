from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from app.storage.tables import Base


class KeptChat(Base):
    """A study's chat settings from before its task was changed, in case it is changed back."""

    __tablename__ = "kept_chats"

    study_id: Mapped[int] = mapped_column(ForeignKey("studies.id"), primary_key=True)
    settings: Mapped[dict[str, Any]]

"""The tables of researchers' accounts and sessions, and of the hosts that may get an API key."""

import time
from enum import StrEnum

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.storage.base import Base


class Role(StrEnum):
    OWNER = "owner"
    EDITOR = "editor"
    READ_ONLY = "read-only"


class Researcher(Base):
    __tablename__ = "researchers"
    # Forms name an account by its id, and SQLite would give a removed one's id to the next.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(unique=True)
    password_hash: Mapped[str | None]
    role: Mapped[str] = mapped_column(server_default=Role.OWNER.value)


class SignInTry(Base):
    """A recent password that was wrong, or is still being checked."""

    __tablename__ = "sign_in_tries"

    id: Mapped[int] = mapped_column(primary_key=True)
    # Hashed, since people type their password into the wrong box.
    name_sha256: Mapped[str]
    at: Mapped[float] = mapped_column(default=time.time)


class SignInToken(Base):
    """A console session, or a one-time link that can be exchanged for one."""

    __tablename__ = "passes"

    token_sha256: Mapped[str] = mapped_column(primary_key=True)
    researcher_id: Mapped[int] = mapped_column(ForeignKey("researchers.id"))
    one_time: Mapped[bool]
    expires_at: Mapped[float]
    # A session that began with a link may set a password without the old one until then.
    may_reset_until: Mapped[float] = mapped_column(default=0, server_default="0")

    researcher: Mapped[Researcher] = relationship(lazy="joined")


class KeyBinding(Base):
    """Lets the key in an environment variable be sent to one host."""

    __tablename__ = "key_bindings"

    variable: Mapped[str] = mapped_column(primary_key=True)
    host: Mapped[str] = mapped_column(primary_key=True)

"""Who may use the console. There is no default password: the first way in is a one-time link."""

import secrets
import time
from contextlib import suppress

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete, select, update
from sqlalchemy.orm import Session

from app.storage.database import Database
from app.storage.tables import Pass, Researcher
from study.errors import UserError
from study.protocol.plan import sha256

LINK_SECONDS = 24 * 3600
SESSION_SECONDS = 14 * 24 * 3600
MIN_PASSWORD, MAX_PASSWORD = 12, 200
MAX_TRIES, LOCK_MINUTES = 10, 15

_hasher = PasswordHasher()


def owner(db: Session) -> Researcher:
    researcher = db.scalar(select(Researcher).order_by(Researcher.id).limit(1))
    if researcher is None:
        researcher = Researcher(name="owner")
        db.add(researcher)
        db.flush()
    return researcher


def new_link(db: Session) -> str:
    """Return the path of a one-time sign-in, which replaces any earlier one."""
    db.execute(delete(Pass).where(Pass.one_time | (Pass.expires_at < time.time())))
    return f"/admin/sign-in/{_issue(db, owner(db), one_time=True)}"


def find_pass(db: Session, token: str, *, one_time: bool) -> Pass | None:
    found = db.get(Pass, sha256(token))
    return (
        found if found and found.one_time == one_time and found.expires_at > time.time() else None
    )


def use_link(db: Session, token: str) -> str | None:
    link = find_pass(db, token, one_time=True)
    spend = delete(Pass).filter_by(token_sha256=sha256(token)).returning(Pass.token_sha256)
    return _issue(db, link.researcher, one_time=False) if link and db.scalar(spend) else None


def sign_in(database: Database, password: str) -> str:
    """Return a session's token. Hashing is slow, so it happens between transactions."""
    with database.write() as db:
        researcher = owner(db)
        db.refresh(researcher, with_for_update=True)
        if time.time() > researcher.last_try_at + 60 * LOCK_MINUTES:
            researcher.sign_in_tries = 0
        if researcher.sign_in_tries >= MAX_TRIES:
            raise UserError(
                f"There have been too many wrong passwords. Wait {LOCK_MINUTES} minutes, or use "
                "a one-time link."
            )
        researcher.sign_in_tries += 1
        researcher.last_try_at = time.time()
    with suppress(VerificationError):
        if researcher.password_hash and _hasher.verify(researcher.password_hash, password):
            with database.write() as db:
                db.execute(update(Researcher).filter_by(id=researcher.id).values(sign_in_tries=0))
                return _issue(db, researcher, one_time=False)
    raise UserError("That is not the password.")


def set_password(database: Database, session: Pass, password: str) -> None:
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise UserError(f"Use between {MIN_PASSWORD} and {MAX_PASSWORD} characters.")
    changes = {"password_hash": _hasher.hash(password), "sign_in_tries": 0}
    with database.write() as db:
        db.execute(update(Researcher).filter_by(id=session.researcher_id).values(changes))
        theirs = delete(Pass).filter_by(researcher_id=session.researcher_id)
        db.execute(theirs.where(Pass.token_sha256 != session.token_sha256))


def sign_out(db: Session, session: Pass) -> None:
    db.execute(delete(Pass).filter_by(token_sha256=session.token_sha256))


def _issue(db: Session, researcher: Researcher, *, one_time: bool) -> str:
    token = secrets.token_urlsafe(24)
    expires_at = time.time() + (LINK_SECONDS if one_time else SESSION_SECONDS)
    db.add(
        Pass(
            token_sha256=sha256(token),
            researcher_id=researcher.id,
            one_time=one_time,
            expires_at=expires_at,
        )
    )
    return token

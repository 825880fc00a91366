"""Who may use the console. There is no default password: the first way in is a one-time link."""

import hmac
import secrets
import time
import unicodedata
from functools import cache

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import ColumnElement, delete, func, select, update
from sqlalchemy.orm import Session

from app.errors import InvalidForm
from app.storage.account_tables import Researcher, Role, SignInToken, SignInTry
from app.storage.audit import log
from app.storage.database import Database
from app.storage.tables import Heartbeat
from study.common.errors import UserError, suggest
from study.protocol.resolved import sha256

LINK_SECONDS = 24 * 3600
SESSION_SECONDS = 14 * 24 * 3600
# How long after a one-time link its session may set a password without the old one.
RESET_SECONDS = 3600
# A double click sends a form twice, and the browser shows only the second answer.
REPEAT_SECONDS = 20
MIN_PASSWORD, MAX_PASSWORD = 12, 200
MAX_TRIES, LOCK_MINUTES = 10, 15
# Checking a password is slow on purpose, and made-up names must not slow participants' chats.
MAX_TRIES_OF_ALL = 200

_hasher = PasswordHasher()


def first_owner(db: Session) -> Researcher:
    researcher = db.scalar(select(Researcher).filter_by(role=Role.OWNER).order_by(Researcher.id))
    if researcher is None:
        researcher = Researcher(name="owner", role=Role.OWNER)
        db.add(researcher)
        db.flush()
    return researcher


def plain_name(typed: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", typed).lower().split())


def lookup(db: Session, name: str) -> Researcher | None:
    return db.scalar(select(Researcher).filter_by(name=plain_name(name)))


def find(db: Session, name: str) -> Researcher:
    if researcher := lookup(db, name):
        return researcher
    known = db.scalars(select(Researcher.name))
    raise UserError(f"There is no account {name!r}. {suggest(name, known)}")


def new_link(db: Session, researcher: Researcher | None = None) -> str:
    """Return the path of a one-time sign-in, which replaces any earlier one of theirs."""
    researcher = researcher or first_owner(db)
    # Either answer to a double click may be the one that is shown, so both links must work.
    earlier = _links_of(researcher) & ~_just_made()
    db.execute(delete(SignInToken).where(earlier | (SignInToken.expires_at < time.time())))
    token = secrets.token_urlsafe(24)
    _add_token(db, token, researcher, LINK_SECONDS, one_time=True)
    return f"/admin/sign-in/{token}"


def was_just_invited(db: Session, researcher: Researcher) -> bool:
    recent = select(SignInToken.token_sha256).where(_links_of(researcher), _just_made())
    return researcher.password_hash is None and db.scalar(recent.limit(1)) is not None


def _links_of(researcher: Researcher) -> ColumnElement[bool]:
    return SignInToken.one_time & (SignInToken.researcher_id == researcher.id)


def _just_made() -> ColumnElement[bool]:
    return SignInToken.expires_at > time.time() + LINK_SECONDS - REPEAT_SECONDS


def find_token(db: Session, token: str, *, one_time: bool) -> SignInToken | None:
    found = db.get(SignInToken, sha256(token))
    return (
        found if found and found.one_time == one_time and found.expires_at > time.time() else None
    )


def use_link(db: Session, token: str, page_key: str) -> str | None:
    """Return a session's token. `page_key` is a secret of the page whose button was pressed."""
    # A second press on that page comes to the same session, and nobody else can work it out.
    session = hmac.new(token.encode(), (page_key or secrets.token_hex()).encode(), "sha256")
    session_token = session.hexdigest()
    if link := find_token(db, token, one_time=True):
        researcher = link.researcher
        spend = delete(SignInToken).where(_links_of(researcher)).returning(SignInToken.token_sha256)
        if sha256(token) in db.scalars(spend).all():
            log(db, None, researcher.name, "signed in", "By a one-time link.")
            until = time.time() + RESET_SECONDS
            _add_token(db, session_token, researcher, SESSION_SECONDS, may_reset_until=until)
            return session_token
    first = find_token(db, session_token, one_time=False)
    is_repeat = first and first.expires_at > time.time() + SESSION_SECONDS - REPEAT_SECONDS
    return session_token if is_repeat else None


def sign_in(database: Database, name: str, password: str) -> str:
    """Return a session's token."""
    if checked := _check_password(database, name, password):
        with database.write() as db:
            researcher = db.get(Researcher, checked.id)
            # The account may have been removed, or its password changed, during the check.
            if researcher and researcher.password_hash == checked.password_hash:
                log(db, None, researcher.name, "signed in")
                _add_token(db, token := secrets.token_urlsafe(24), researcher, SESSION_SECONDS)
                return token
    raise UserError("That name and password don't match an account.")


def needs_old_password(session: SignInToken) -> bool:
    return session.researcher.password_hash is not None and session.may_reset_until < time.time()


def set_password(database: Database, session: SignInToken, password: str, *, old: str) -> None:
    name = session.researcher.name
    if not MIN_PASSWORD <= len(password) <= MAX_PASSWORD:
        raise InvalidForm(
            {"password": f"Use between {MIN_PASSWORD} and {MAX_PASSWORD} characters."}
        )
    if needs_old_password(session) and not _check_password(database, name, old):
        raise InvalidForm({"old": "That is not your current password."})
    hashed = _hasher.hash(password)
    with database.write() as db:
        db.execute(
            update(Researcher).filter_by(id=session.researcher_id).values(password_hash=hashed)
        )
        theirs = SignInToken.researcher_id == session.researcher_id
        db.execute(
            delete(SignInToken).where(theirs, SignInToken.token_sha256 != session.token_sha256)
        )
        db.execute(update(SignInToken).where(theirs).values(may_reset_until=0))
        _forget_tries(db, name)
        log(db, None, name, "set their password")


def sign_out(db: Session, session: SignInToken) -> None:
    db.execute(delete(SignInToken).filter_by(token_sha256=session.token_sha256))
    log(db, None, session.researcher.name, "signed out")


def _check_password(database: Database, name: str, password: str) -> Researcher | None:
    """Return their account if it is right. Hashing is slow, so it happens between transactions."""
    with database.write() as db:
        _count_try(db, name)
        researcher = lookup(db, name)
    known_hash = researcher and researcher.password_hash
    try:
        # An unknown name takes as long as a known one.
        _hasher.verify(known_hash or _unmatchable_hash(), password)
    except VerificationError:
        return None
    with database.write() as db:
        _forget_tries(db, name)
    return researcher


def _count_try(db: Session, name: str) -> None:
    # Any one row would do as a lock, so that guesses sent together are counted in turn.
    db.get_one(Heartbeat, 1, with_for_update=True)
    db.execute(delete(SignInTry).where(SignInTry.at < time.time() - 60 * LOCK_MINUTES))
    key, tries = sha256(plain_name(name)), select(func.count()).select_from(SignInTry)
    theirs, everyones = db.scalar(tries.filter_by(name_sha256=key)) or 0, db.scalar(tries) or 0
    if theirs >= MAX_TRIES or everyones >= MAX_TRIES_OF_ALL:
        raise UserError(
            f"There have been too many wrong passwords. Wait {LOCK_MINUTES} minutes, or use a "
            "one-time link."
        )
    db.add(SignInTry(name_sha256=key))


def _forget_tries(db: Session, name: str) -> None:
    db.execute(delete(SignInTry).filter_by(name_sha256=sha256(plain_name(name))))


@cache
def _unmatchable_hash() -> str:
    return _hasher.hash(secrets.token_hex())


def _add_token(
    db: Session,
    token: str,
    researcher: Researcher,
    seconds: float,
    *,
    one_time: bool = False,
    may_reset_until: float = 0,
) -> None:
    db.add(
        SignInToken(
            token_sha256=sha256(token),
            researcher_id=researcher.id,
            one_time=one_time,
            expires_at=time.time() + seconds,
            may_reset_until=may_reset_until,
        )
    )

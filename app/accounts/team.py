"""Adding, changing and removing accounts."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from app.accounts import accounts
from app.storage.account_tables import Researcher, Role, SignInToken
from app.storage.audit import COMMAND_LINE, PARTICIPANT, SYSTEM, log
from study.common.errors import UserError

MAX_NAME_CHARACTERS = 60


class StaleForm(Exception):
    """The account was changed or removed after its page was opened."""


def members(db: Session) -> list[Researcher]:
    return list(db.scalars(select(Researcher).order_by(Researcher.id)))


def add(db: Session, *, name: str, role: str, actor: str) -> Researcher:
    _lock(db)
    # After a double click, the link that the first one made is never shown.
    if (
        (same := accounts.lookup(db, name))
        and same.role == role
        and accounts.was_just_invited(db, same)
    ):
        log(db, None, actor, "made a sign-in link", f"For {same.name}.")
        return same
    member = Researcher(name=_free_name(db, name), role=_role(role))
    db.add(member)
    db.flush()
    log(db, None, actor, "added an account", f"{member.name}, as {member.role}.")
    return member


def stamp(member: Researcher) -> str:
    """What a page shows of an account. A form sends it back, so that a stale one is refused."""
    return f"{member.name} ({member.role})"


def find(db: Session, number: int, *, seen: str) -> Researcher:
    _lock(db)
    if (member := next((one for one in members(db) if one.id == number), None)) is None:
        raise StaleForm("That account has been removed, so nothing was done.")
    if seen != stamp(member):
        raise StaleForm(
            f"That account has changed since you opened the page, and is now {stamp(member)}. "
            "Nothing was done."
        )
    return member


def change(db: Session, member: Researcher, *, name: str, role: str, actor: str) -> None:
    before = member.name, member.role
    after = (
        member.name if accounts.plain_name(name) == member.name else _free_name(db, name),
        _role(role),
    )
    if after[1] is not Role.OWNER:
        _keep_an_owner(db, member)
    if after != before:
        member.name, member.role = after
        log(
            db, None, actor, "changed an account", "{} ({}) is now {} ({}).".format(*before, *after)
        )


def new_link(db: Session, member: Researcher, *, actor: str) -> str:
    log(db, None, actor, "made a sign-in link", f"For {member.name}.")
    return accounts.new_link(db, member)


def remove(db: Session, member: Researcher, *, actor: str) -> None:
    _keep_an_owner(db, member)
    db.execute(delete(SignInToken).filter_by(researcher_id=member.id))
    db.delete(member)
    log(db, None, actor, "removed an account", member.name)


def _lock(db: Session) -> None:
    """Two owners who demote each other at once must not both succeed."""
    db.execute(select(Researcher.id).order_by(Researcher.id).with_for_update(key_share=True))


def _keep_an_owner(db: Session, leaving: Researcher) -> None:
    if not any(one.role == Role.OWNER and one is not leaving for one in members(db)):
        raise UserError("There must be an owner. Make someone else an owner first.")


def _role(typed: str) -> Role:
    if typed not in tuple(Role):
        raise UserError("Choose a role.")
    return Role(typed)


def _free_name(db: Session, typed: str) -> str:
    name = accounts.plain_name(typed)
    if not (0 < len(name) <= MAX_NAME_CHARACTERS and name.isprintable()):
        raise UserError(f"Enter a name of up to {MAX_NAME_CHARACTERS} characters.")
    if name in (SYSTEM, COMMAND_LINE, PARTICIPANT) or accounts.lookup(db, name):
        raise UserError(f"The name {name!r} is taken. Choose another.")
    return name

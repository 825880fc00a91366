"""Registers a study and opens it, each after a preflight."""

import re
from functools import partial

from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer
from app.storage.audit import log
from app.storage.database import Database
from app.storage.tables import Status, Study
from app.studies import lifecycle, preflight, spending
from app.studies.amendments import amendments, enrolled
from app.studies.records.participant_rows import iso
from study.common.errors import UserError
from study.dialogue.privacy import masked
from study.protocol.resolved import ResolvedProtocol
from study.reports.preregistration import Amendment, Registration


def register(
    database: Database,
    local: LocalServer,
    name: str,
    *,
    actor: str,
    link: str | None = None,
    seen: str | None = None,
) -> str:
    """Return the registered hash. `seen` is the hash of the draft that the researcher read."""
    link = link and _registry_link(link)

    def require(study: Study) -> None:
        lifecycle.check_move(study, Status.REGISTERED)
        if seen not in (None, study.current.sha256):
            raise UserError(
                "The draft has changed since you opened this page. Read it again first."
            )

    checked = preflight.check(database, local, name, actor=actor, require=require)
    with database.write() as db:
        register_checked(db, study := lifecycle.find(db, name), checked, link=link, actor=actor)
        return study.current.sha256


def open_study(database: Database, local: LocalServer, name: str, *, actor: str) -> None:
    with database.read() as db:
        spending.require_money(db, lifecycle.find(db, name))
    may_open = partial(lifecycle.check_move, to=Status.OPEN)
    preflight.check(
        database, local, name, actor=actor, simulators=preflight.no_simulators, require=may_open
    )
    with database.write() as db:
        lifecycle.move(db, lifecycle.find(db, name), Status.OPEN, actor=actor)


def register_checked(
    db: Session, study: Study, checked: ResolvedProtocol, *, link: str | None, actor: str
) -> None:
    """Lock the plan that passed the preflight."""
    lifecycle.move(db, study, Status.REGISTERED, actor=actor)
    if checked.protocol != study.current.plan.protocol:
        raise UserError(f"The draft {study.name!r} was changed during its preflight. Try again.")
    lifecycle.add_version(db, study, checked, registered=True, link=link)


def record_link(db: Session, study: Study, typed: str, *, actor: str) -> None:
    """A registry gives its link only after it has the hash, so the hash can't cover the link."""
    if not study.registered_versions:
        raise UserError("Register the study first.")
    study.registered_versions[0].registry_link = link = _registry_link(typed)
    log(db, study, actor, "recorded the registry's link", link)


def _registry_link(typed: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]+\S*", link := typed.strip()) or len(link) > 500:
        raise UserError("The registration's link must be a web address, such as https://osf.io/….")
    return link


def read_registration(db: Session, study: Study) -> Registration:
    """Return what a registry and the report are told of the registration and its amendments."""
    lifecycle.require_finished(study)
    first = next(iter(study.registered_versions), None)
    aliases = study.current.aliases
    return Registration(
        plan=study.current.published_plan,
        aliases=aliases,
        predates_rules=first is not None and first.aliases_json is None,
        sha256=first.sha256 if first else None,
        registered_at=iso(first.created_at) if first else None,
        registry_link=first.registry_link if first else None,
        enrolled=enrolled(db, study),
        pilot_participants=sum(enrolled(db, pilot) for pilot in study.pilots),
        unblinded_at=tuple(iso(entry.at) for entry in lifecycle.unblindings(db, study)),
        amendments=tuple(
            Amendment(
                number=number,
                at=iso(one.version.created_at),
                # A researcher may well explain an amendment by quoting a participant's id.
                author=masked(one.record.author),
                reason=masked(aliases.hide_in(one.record.reason)),
                enrolled=one.record.enrolled,
                sha256=one.version.sha256,
                after_unblinding=one.record.after_unblinding,
                changes=tuple(change.for_publication for change in one.published_changes),
            )
            for number, one in enumerate(amendments(study), 1)
        ),
    )

"""A study's life: draft, registered, open or paused, closed."""

import re

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from app.storage.audit import entries, latest, log
from app.storage.database import lock_rows
from app.storage.tables import LogEntry, Participant, ProtocolVersion, Status, Study
from study.common.errors import UserError, suggest
from study.protocol.publishing import Aliases
from study.protocol.resolved import ResolvedProtocol, sha256

OPENED, UNBLINDED, RESTORED = "opened", "unblinded early", "restored from a backup"

_BY_NAME = select(Study).where(Study.name == bindparam("name"))
_TO_LOCK = select(Study.id).where(Study.id == bindparam("id")).with_for_update(key_share=True)
_COMES_AFTER = {
    Status.REGISTERED: (Status.DRAFT,),
    Status.OPEN: (Status.REGISTERED, Status.PAUSED),
    Status.PAUSED: (Status.OPEN,),
    Status.CLOSED: (Status.OPEN, Status.PAUSED),
}
_NEXT_COMMAND = {
    Status.DRAFT: "Register it first, in the console or with `sim2human study register {name}`.",
    Status.REGISTERED: "Open it next, in the console or with `sim2human study open {name}`.",
    Status.OPEN: "It can be paused or closed.",
    Status.PAUSED: "It can be opened again, or closed.",
    Status.CLOSED: "Closing is for good, so create a new study.",
}


def lookup(db: Session, name: str) -> Study | None:
    # Anything can arrive in a link, and PostgreSQL refuses some of it.
    if not re.fullmatch(r"[a-z0-9-]{1,80}", name):
        return None
    return db.scalar(_BY_NAME, {"name": name})


def find(db: Session, name: str) -> Study:
    if study := lookup(db, name):
        return study
    raise UserError(f"There is no study {name!r}. {suggest(name, db.scalars(select(Study.name)))}")


def all_studies(db: Session) -> list[Study]:
    return list(db.scalars(select(Study).order_by(Study.id)))


def lock(db: Session, study: Study) -> None:
    """Queue behind other changes to this study, and see what they did."""
    lock_rows(db, _TO_LOCK, id=study.id)
    db.expire(
        study,
        ["status", "recruiter_holds_places", "versions", "working_copy", "pilots", "data_lock"],
    )


def add_version(
    db: Session,
    study: Study,
    plan: ResolvedProtocol,
    *,
    registered: bool = False,
    link: str | None = None,
) -> None:
    published, aliases = _aliases(study).publish(plan)
    canonical = published.model_copy(update={"seed_sha256": sha256(study.seed)}).canonical()
    number = study.current.number + 1 if study.versions else 1
    # Each save of a draft makes a version. One that no preview met is a record of nothing.
    if study.versions and not study.current.registered:
        met = select(Participant.id).filter_by(version_id=study.current.id)
        if not db.scalar(met.limit(1)):
            study.versions.pop()
    study.versions.append(
        ProtocolVersion(
            number=number,
            canonical=canonical,
            aliases_json=aliases.to_json(),
            sha256=sha256(canonical),
            registered=registered,
            registry_link=link,
        )
    )


def _aliases(study: Study) -> Aliases:
    if study.versions and study.current.aliases_json:
        return study.current.aliases
    return Aliases.published_in(version.plan for version in study.registered_versions)


def require_finished(study: Study) -> None:
    if study.status == Status.DRAFT and study.working_copy:
        raise UserError(
            "The draft's parts don't fit together yet. Correct what its Protocol tab lists."
        )


def check_move(study: Study, to: Status) -> None:
    if study.simulated:
        raise UserError(f"{study.name!r} is a rehearsal, which opens and closes by itself.")
    if study.status not in _COMES_AFTER[to]:
        remedy = _NEXT_COMMAND[Status(study.status)].format(name=study.name)
        state = (
            f"already {to}" if study.status == to else f"{study.status}, so it can't become {to}"
        )
        raise UserError(f"The study {study.name!r} is {state}. {remedy}")
    require_finished(study)
    if study.status == Status.REGISTERED and study.working_copy:
        raise UserError(
            "Changes to the protocol are proposed. Record or discard them before you open."
        )
    if to in (Status.REGISTERED, Status.OPEN):
        require_no_pilot(study)


def require_no_pilot(study: Study) -> None:
    if pilot := running_pilot(study):
        raise UserError(f"The pilot {pilot.name!r} is still running. Close it first.")


def running_pilot(study: Study) -> Study | None:
    return next((pilot for pilot in study.pilots if pilot.status != Status.CLOSED), None)


def move(db: Session, study: Study, to: Status, *, actor: str, reason: str = "") -> None:
    lock(db, study)
    check_move(study, to)
    study.status, study.archived = to, False
    log(db, study, actor, OPENED if to is Status.OPEN else to, reason)


def archive(db: Session, study: Study, *, archived: bool, actor: str) -> None:
    lock(db, study)
    if archived and study.status in (Status.OPEN, Status.PAUSED):
        raise UserError("Close the study before you archive it.")
    if study.archived != archived:
        study.archived = archived
        log(db, study, actor, "archived" if archived else "taken out of the archive")


def is_running(study: Study) -> bool:
    """Whether a look at outcomes by arm could still sway which data are analysed."""
    return not (study.is_copy or study.locked or study.status in (Status.DRAFT, Status.REGISTERED))


def unblindings(db: Session, study: Study) -> list[LogEntry]:
    return entries(db, study, UNBLINDED)


def was_restored(db: Session, study: Study) -> bool:
    return latest(db, study, RESTORED) is not None


def is_unresumed_restore(db: Session, study: Study) -> bool:
    """Whether it was restored and has not been resumed, so that its original may be running."""
    entry = latest(db, study, RESTORED, OPENED)
    return entry is not None and entry.action == RESTORED


def is_masked(db: Session, study: Study) -> bool:
    return not (study.is_copy or study.locked or unblindings(db, study))


def unblind(db: Session, study: Study, *, actor: str, reason: str) -> None:
    if is_running(study):
        log(db, study, actor, UNBLINDED, reason)

"""The steps that wait for a preflight, and so can't be one transaction."""

import asyncio
import secrets
from itertools import count, pairwise

from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer
from app.storage.audit import latest, log
from app.storage.database import Database
from app.storage.tables import Status, Study
from app.studies import lifecycle, mask
from study.common.errors import UserError
from study.protocol.amending import SERVED
from study.protocol.preflight import preflight
from study.protocol.resolved import ResolvedProtocol

PASSED, FAILED = "passed the preflight", "failed the preflight"
MAX_PILOT_PARTICIPANTS = 200


def run_preflight(plan: ResolvedProtocol, local: LocalServer) -> ResolvedProtocol:
    return asyncio.run(preflight(plan, local.wait_for(plan.local_models)))


def check(database: Database, local: LocalServer, name: str, *, actor: str) -> None:
    with database.read() as db:
        lifecycle.require_finished(study := lifecycle.find(db, name))
        plan = study.current.plan
    _logged_preflight(database, local, name, plan, actor=actor)


def _logged_preflight(
    database: Database, local: LocalServer, name: str, plan: ResolvedProtocol, *, actor: str
) -> ResolvedProtocol:
    def record(result: str, detail: str = "") -> None:
        with database.write() as db:
            # If the plan has changed meanwhile, the result says nothing about the new one.
            if (study := lifecycle.find(db, name)).current.plan == plan:
                log(db, study, actor, result, detail)

    try:
        with mask.naming_arms(database, name, actor=actor):
            checked = run_preflight(plan, local)
    except UserError:
        record(FAILED, "Its report named the arm.")
        raise
    record(PASSED)
    return checked


def last_check(db: Session, study: Study) -> bool | None:
    """Say whether the latest preflight of the plan in force passed, or None if it has had none."""
    if versions := study.registered_versions:
        # Registering passed one, and so did each amendment that changed what is served.
        since = versions[0].created_at
        for before, version in pairwise(versions):
            was, now = (one.plan.protocol.model_dump(include=SERVED) for one in (before, version))
            if was != now:
                since = version.created_at
    else:
        since = study.current.created_at
    if (entry := latest(db, study, PASSED, FAILED)) and entry.at > since:
        return entry.action == PASSED
    return True if versions else None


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
    link = link and lifecycle.registry_link(link)
    with database.read() as db:
        lifecycle.check_move(study := lifecycle.find(db, name), Status.REGISTERED)
        if seen not in (None, study.current.sha256):
            raise UserError(
                "The draft has changed since you opened this page. Read it again first."
            )
        plan = study.current.plan
    checked = _logged_preflight(database, local, name, plan, actor=actor)
    with database.write() as db:
        lifecycle.register(db, study := lifecycle.find(db, name), checked, link=link, actor=actor)
        return study.current.sha256


def open_study(database: Database, local: LocalServer, name: str, *, actor: str) -> None:
    with database.read() as db:
        lifecycle.check_move(lifecycle.find(db, name), Status.OPEN)
    check(database, local, name, actor=actor)
    with database.write() as db:
        lifecycle.move(db, lifecycle.find(db, name), Status.OPEN, actor=actor)


def start_pilot(
    database: Database, local: LocalServer, name: str, *, target: int, recruitment: str, actor: str
) -> Study:
    with database.read() as db:
        _check_pilot(study := lifecycle.find(db, name))
        plan = study.current.plan
    checked = _logged_preflight(database, local, name, plan, actor=actor)
    with database.write() as db:
        lifecycle.lock(db, study := lifecycle.find(db, name))
        _check_pilot(study)
        names = (f"{name}-pilot-{number}" for number in count(1))
        free = next(one for one in names if not lifecycle.lookup(db, one))
        pilot = lifecycle.add_study(db, name=free, seed=secrets.token_hex(16))
        lifecycle.add_version(
            db, pilot, lifecycle.with_sample(checked, target=target, recruitment=recruitment)
        )
        pilot.pilot_of, pilot.status = study, Status.OPEN
        log(db, study, actor, "started a pilot", f"{free}, for {target} people.")
        log(db, pilot, actor, lifecycle.OPENED)
        return pilot


def _check_pilot(study: Study) -> None:
    # A pilot is not masked, so one beside a running study would be a look at its arms.
    if study.is_copy or study.status not in (Status.DRAFT, Status.REGISTERED):
        raise UserError("A pilot comes before its study opens.")
    lifecycle.require_finished(study)
    lifecycle.require_no_pilot(study)

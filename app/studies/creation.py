"""Every way in which a study comes to be: as a draft, or as an open copy of another."""

import re
import secrets
from itertools import count

from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer
from app.settings import Settings
from app.storage.audit import log
from app.storage.database import Database
from app.storage.tables import Status, Study
from app.studies import lifecycle, preflight, spending
from app.studies.readiness import store_weights
from app.studies.records.panel_episodes import take_over
from app.studies.registration import register_checked
from study.common.errors import UserError
from study.protocol.load import open_protocol
from study.protocol.resolution import Found, resolve
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import STUDY_NAME, STUDY_NAME_RULE

DEMO = "demo"
MAX_PILOT_PARTICIPANTS = 200


def create_draft(
    db: Session,
    plan: ResolvedProtocol,
    found: Found | None = None,
    *,
    name: str,
    actor: str,
    replace: bool = False,
    origin: str = "",
) -> Study:
    """`found` is what came with the arms' runs. Their weights are for `store_weights` to copy."""
    if not re.fullmatch(STUDY_NAME, name):
        raise UserError(f"{name!r} can't name a study. {STUDY_NAME_RULE}")
    if study := lifecycle.lookup(db, name):
        lifecycle.lock(db, study)
        if study.status != Status.DRAFT:
            raise UserError(
                f"The study {name!r} is {study.status}, so its protocol is locked. Amend it, "
                "or create another with --name."
            )
        if not replace:
            raise UserError(f"A draft named {name!r} exists. Add --replace, or use another --name.")
        study.working_copy = None
    study = _assemble(db, study or _new_study(name), plan, found)
    log(db, study, actor, "drafted", origin)
    return study


def create_copy(
    db: Session,
    plan: ResolvedProtocol,
    found: Found | None = None,
    *,
    name: str,
    seed: str | None = None,
    **sample: object,
) -> Study:
    """Open a pilot or a rehearsal, with `sample` in place of those parts of the plan's own."""
    protocol = plan.protocol.model_copy(
        update={"sample": plan.protocol.sample.model_copy(update=sample)}
    )
    study = _assemble(
        db, _new_study(name, seed), plan.model_copy(update={"protocol": protocol}), found
    )
    study.status = Status.OPEN
    return study


def _new_study(name: str, seed: str | None = None) -> Study:
    return Study(name=name, status=Status.DRAFT, seed=seed or secrets.token_hex(16))


def _assemble(db: Session, study: Study, plan: ResolvedProtocol, found: Found | None) -> Study:
    db.add(study)
    db.flush()
    lifecycle.add_version(db, study, plan)
    if found:
        take_over(db, study, found)
    return study


def start_pilot(
    database: Database, local: LocalServer, name: str, *, target: int, recruitment: str, actor: str
) -> Study:
    checked = preflight.check(
        database, local, name, actor=actor, simulators=preflight.no_simulators, require=_check_pilot
    )
    with database.write() as db:
        lifecycle.lock(db, study := lifecycle.find(db, name))
        _check_pilot(study)
        spending.require_money(db, study)
        names = (f"{name}-pilot-{number}" for number in count(1))
        free = next(one for one in names if not lifecycle.lookup(db, one))
        pilot = create_copy(db, checked, name=free, target=target, recruitment=recruitment)
        pilot.pilot_of = study
        log(db, study, actor, "started a pilot", f"{free}, for {target} people.")
        log(db, pilot, actor, lifecycle.OPENED)
        return pilot


def _check_pilot(study: Study) -> None:
    # A pilot is not masked, so one beside a running study would be a look at its arms.
    if study.is_copy or study.status not in (Status.DRAFT, Status.REGISTERED):
        raise UserError("A pilot comes before its study opens.")
    lifecycle.require_finished(study)
    lifecycle.require_no_pilot(study)


def open_demo(settings: Settings, database: Database, local: LocalServer) -> str:
    """Return the name of an open demo study, which is the last one if that still serves."""
    resolved = resolve(open_protocol("persuasion"))
    store_weights(settings, resolved)
    plan = preflight.run_preflight(resolved.plan, local)
    with database.write() as db:
        for number in count(1):
            name = DEMO if number == 1 else f"{DEMO}-{number}"
            if (study := lifecycle.lookup(db, name)) is None:
                break
            theirs = study.current.plan
            same = (theirs.protocol, theirs.arms) == (plan.protocol, plan.arms)
            if study.status == Status.OPEN and same and not theirs.task_has_changed:
                return name
        study = create_draft(db, plan, resolved.found, name=name, actor=DEMO)
        register_checked(db, study, plan, link=None, actor=DEMO)
        lifecycle.move(db, study, Status.OPEN, actor=DEMO)
        return name

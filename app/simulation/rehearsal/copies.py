"""A rehearsal is a study of its own, so its data can never mix with people's."""

import secrets

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer, require_train_extra
from app.storage.audit import log
from app.storage.tables import Rehearsal, Status, Study
from app.studies import lifecycle
from app.studies.creation import create_copy
from app.studies.readiness import why_unservable
from study.common.errors import UserError
from study.simulators.weights import Weights

MAX_CONSOLE_PARTICIPANTS = 400
CONSOLE_CONCURRENCY = 16


def rehearsals_of(db: Session, study: Study) -> list[Rehearsal]:
    newest_first = select(Rehearsal).order_by(Rehearsal.study_id.desc())
    return list(db.scalars(newest_first.filter_by(source_id=study.id)))


def stop_rehearsal(db: Session, study: Study, *, actor: str) -> None:
    if study.rehearsal and study.status == Status.OPEN:
        study.status, study.rehearsal.error = Status.CLOSED, "It was stopped from the console."
        log(db, study.rehearsal.source, actor, "stopped a rehearsal")


def rehearse_study(
    db: Session,
    study: Study,
    *,
    participants: int,
    scripted: bool,
    simulator: Weights | None = None,
    local: LocalServer,
    actor: str,
) -> Study:
    """Open a copy with a target of `participants`. The running app finds it and plays it."""
    if study.is_copy:
        raise UserError("This is already a copy. Rehearse the study that it was copied from.")
    lifecycle.require_finished(study)
    if not scripted:
        require_train_extra("Having a model play the participants")
        if reason := why_unservable(study, local):
            raise UserError(reason)
    lifecycle.lock(db, study)
    if any(one.study.status == Status.OPEN for one in rehearsals_of(db, study)):
        raise UserError("A rehearsal of this study is running. Stop it, or wait for it to end.")
    log(db, study, actor, "started a rehearsal")
    if simulator:
        local.store.add(simulator)
    plan = study.current.plan.rehearsed_by(simulator) if simulator else study.current.plan
    # Unguessable, since its link is as public as any other study's.
    name = f"{study.name}-rehearsal-{secrets.token_hex(5)}"
    copy = create_copy(db, plan, name=name, target=participants)
    copy.rehearsal = Rehearsal(source=study, scripted=scripted, concurrency=CONSOLE_CONCURRENCY)
    return copy

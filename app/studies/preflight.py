"""Checks that each arm answers. It waits for the models, so it runs between transactions."""

import asyncio
from collections.abc import Callable
from itertools import pairwise

from sqlalchemy.orm import Session

from app.jobs.processes import LocalServer
from app.storage.audit import latest, log
from app.storage.database import Database
from app.storage.tables import Study
from app.studies import lifecycle, mask
from study.common.errors import UserError
from study.protocol.amending import SERVED
from study.protocol.preflight import preflight
from study.protocol.resolved import ResolvedProtocol
from study.protocol.schema import Protocol

PASSED, FAILED = "passed the preflight", "failed the preflight"


def serves_alike(one: Protocol, other: Protocol) -> bool:
    return one.model_dump(include=SERVED) == other.model_dump(include=SERVED)


def run_preflight(plan: ResolvedProtocol, local: LocalServer) -> ResolvedProtocol:
    return asyncio.run(preflight(plan, local.wait_for(plan.local_models)))


def check(
    database: Database,
    local: LocalServer,
    name: str,
    *,
    actor: str,
    require: Callable[[Study], None] = lifecycle.require_finished,
) -> ResolvedProtocol:
    """Log how a study's preflight went, and return its plan with what the servers reported.

    `require` can refuse the study before any model is asked.
    """
    with database.read() as db:
        require(study := lifecycle.find(db, name))
        plan = study.current.plan

    def record(result: str, detail: str = "") -> None:
        with database.write() as db:
            # If the plan has changed meanwhile, the result says nothing about the new one.
            if (study := lifecycle.find(db, name)).current.plan == plan:
                log(db, study, actor, result, detail)

    try:
        with mask.recording_failed_arms(database, name, actor=actor):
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
            if not serves_alike(before.plan.protocol, version.plan.protocol):
                since = version.created_at
    else:
        since = study.current.created_at
    if (entry := latest(db, study, PASSED, FAILED)) and entry.at > since:
        return entry.action == PASSED
    return True if versions else None

"""Whether this machine has what a study's arms need: their weights, keys and model server."""

from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.jobs.processes import FunctionServer, LocalServer, can_run_models
from app.settings import Settings
from app.storage.database import Database
from app.storage.panel_tables import KeptRun
from app.storage.tables import Status, Study
from study.common.errors import UserError
from study.protocol.load import ProtocolFile
from study.protocol.pins import Retrained, retrained
from study.protocol.resolution import Resolved
from study.protocol.resolved import ServedArm


def store_weights(settings: Settings, resolved: Resolved) -> None:
    settings.make_home()
    for weights in resolved.found.weights:
        settings.model_store.add(weights)
    for function in resolved.found.functions:
        FunctionServer.allow(settings, function)


def run_records(study: Study) -> dict[str, str]:
    """Return what `resolve` reads in place of the runs that the study's plan has pinned."""
    db = Session.object_session(study)
    assert db
    pinned = {one.run_sha256 for arm in study.current.plan.arms for one in arm.checkpoints}
    kept = select(KeptRun).filter_by(study_id=study.id).where(KeptRun.sha256.in_(pinned - {None}))
    return {one.sha256: one.record for one in db.scalars(kept)}


def retrained_since(study: Study, file: ProtocolFile) -> list[Retrained]:
    """List the arms and simulators whose folders hold other weights than the study's by now."""
    if study.status == Status.CLOSED:
        return []
    # A study that was created from a file has paths that start wherever that command was run.
    return list(retrained(file.protocol, study.current.plan, [file.folder, Path.cwd()]))


def reachable(arm: ServedArm, local: LocalServer) -> ServedArm:
    """Give a Python arm its address on this machine, which makes it an endpoint like any other."""
    if arm.function is None:
        return arm
    return arm.model_copy(update={"endpoint": arm.function.endpoint(local.functions.url())})


def why_unservable(study: Study, local: LocalServer) -> str | None:
    """Say why participants would fail here, so that none is let in to find out."""
    plan = study.current.plan
    if plan.task_has_changed:
        return (
            "The task's prompts or limits differ from those registered, or its data are missing or "
            "changed. Check SIM2HUMAN_DATA, or use the earlier sim2human."
        )
    if study.rehearsal and study.rehearsal.scripted:
        return None
    if plan.local_models and not can_run_models():
        return "Its arms run on this machine, which needs sim2human's `train` extra. Install it."
    if set(plan.local_models) - set(local.store.names()):
        return f"Its weights are not in {local.store.folder}. Check SIM2HUMAN_HOME."
    if plan.local_models and local.keeps_dying:
        return "The local model server keeps stopping. The reason is in this server's log."
    try:
        for arm in plan.arms:
            if arm.endpoint:
                arm.endpoint.api_key()
            if arm.function:
                local.functions.check(arm.function)
    except UserError as error:
        return str(error)
    return None


def keep_models_ready(database: Database, local: LocalServer) -> None:
    """Have the local models and functions loaded before an open study's first participant comes."""
    with database.read() as db:
        plans = [
            plan
            for study in db.scalars(select(Study).filter_by(status=Status.OPEN, rehearsal=None))
            if (plan := study.current.plan).local_models or plan.protocol.functions
            if not why_unservable(study, local)
        ]
    if wanted := [name for plan in plans for name in plan.local_models]:
        local.url(wanted)
    for plan in plans:
        for function in plan.protocol.functions:
            local.functions.preload(function)
    local.revive()

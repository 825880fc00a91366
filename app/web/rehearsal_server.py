"""A rehearsal in an app and a database of its own, which leaves only its export behind."""

import asyncio
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from anyio.to_thread import run_sync

from app.accounts.key_bindings import bind_all
from app.jobs.processes import LocalServer, listen
from app.settings import Settings
from app.storage.audit import COMMAND_LINE
from app.storage.opening import open_database
from app.storage.tables import Rehearsal, Status
from app.studies import lifecycle
from app.studies.creation import create_copy
from app.studies.export import export_study
from app.studies.preflight import run_preflight
from app.studies.readiness import store_weights
from app.studies.records.counts import count
from app.web.hosting import host_app
from study.common.errors import UserError
from study.common.files import digest, require_empty
from study.common.progress import Progress
from study.protocol.resolution import Resolved
from study.reports.snapshot import Snapshot

NAME = "rehearsal"


def rehearse(
    resolved: Resolved,
    out: Path,
    *,
    participants: int,
    concurrency: int,
    scripted: bool,
    seed: int,
    progress: Progress,
) -> Snapshot:
    require_empty(out)
    plan = resolved.plan
    with TemporaryDirectory() as scratch:
        settings = Settings(database_url=f"sqlite:///{scratch}/rehearsal.db")
        with (
            open_database(settings) as database,
            closing(LocalServer(settings)) as local,
            listen("127.0.0.1", 0) as listener,
        ):
            with database.write() as db:
                bind_all(db, plan, actor=COMMAND_LINE)
            if not scripted:
                store_weights(settings, resolved)
                local.wait_for([*plan.local_models, plan.rehearsal_model.name])
                plan = run_preflight(plan, local)
            with database.write() as db:
                study = create_copy(
                    db, plan, resolved.found, name=NAME, seed=digest(seed), target=participants
                )
                study.rehearsal = Rehearsal(
                    scripted=scripted, concurrency=min(concurrency, participants)
                )

            def is_over() -> bool:
                with database.read() as db:
                    study = lifecycle.find(db, NAME)
                    progress("Simulated participants", count(db, study).gone, participants)
                    if study.rehearsal and study.rehearsal.error:
                        raise UserError(f"The rehearsal stopped. {study.rehearsal.error}")
                    return study.status == Status.CLOSED

            async def until_over() -> None:
                while not await run_sync(is_over):  # noqa: ASYNC110
                    await asyncio.sleep(0.5)

            host_app(database, local, listener, until=until_over)
            return export_study(database, NAME, out, actor=NAME)

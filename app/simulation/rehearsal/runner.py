"""Starts, plays and stops rehearsals. After a restart, each participant carries on.

A rehearsal is a study of its own, so its data can never mix with people's.
"""

import asyncio
import logging
import secrets

import aiohttp
from anyio.to_thread import run_sync
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.jobs import leases
from app.jobs.processes import LocalServer, require_train_extra
from app.recruiting.prolific.study_links import Link
from app.simulation.rehearsal.players import player_for
from app.simulation.rehearsal.visitor import Visitor
from app.storage.audit import log
from app.storage.database import Database
from app.storage.tables import Rehearsal, Status, Study
from app.studies import lifecycle, spending
from app.studies.creation import create_copy
from app.studies.readiness import why_unservable
from study.common.errors import UserError
from study.common.files import derive_seed, digest
from study.dialogue.client import Connections
from study.dialogue.endpoint import local_endpoint
from study.dialogue.model import ModelError
from study.protocol.resolved import ResolvedProtocol
from study.simulators.weights import Weights

MAX_CONSOLE_PARTICIPANTS = 400
CONSOLE_CONCURRENCY = 16

logger = logging.getLogger(__name__)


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
        spending.require_money(db, study)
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


class Rehearsals:
    def __init__(
        self, database: Database, connections: Connections, local: LocalServer, own_url: str
    ) -> None:
        self._database, self._connections = database, connections
        self._local, self._own_url = local, own_url
        self._playing: dict[int, asyncio.Task[None]] = {}

    async def tend(self) -> None:
        """Play the rehearsals that this worker holds, and no others."""
        held = await run_sync(self._keep_leases)
        for study_id, task in list(self._playing.items()):
            if task.done() or study_id not in held:
                self._playing.pop(study_id).cancel()
                held.discard(study_id)
        for study_id in held - self._playing.keys():
            self._playing[study_id] = asyncio.create_task(self._play(study_id))

    async def stop(self) -> None:
        tasks = list(self._playing.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _keep_leases(self) -> set[int]:
        """Renew our leases, take those that have expired, and return the studies that we hold."""
        running = select(Rehearsal, leases.expired(Rehearsal)).join(Rehearsal.study)
        with self._database.read() as db:
            found = db.execute(running.where(Study.status == Status.OPEN)).all()
        held = set()
        for rehearsal, expired in found:
            ours = rehearsal.worker == self._database.worker
            if expired or (ours and leases.needs_renewing(rehearsal)):
                hold = leases.renew if ours else leases.take
                with self._database.transaction() as connection:
                    ours = hold(connection, Rehearsal, Rehearsal.study_id == rehearsal.study_id)
            if ours:
                held.add(rehearsal.study_id)
        return held

    async def _play(self, study_id: int) -> None:
        problem = None
        try:
            await self._send_everyone(*await run_sync(self._load, study_id))
        except* (UserError, ModelError) as failures:
            problem = str(failures.exceptions[0])
        except* Exception:
            logger.exception("A rehearsal failed.")
            problem = "An unexpected error stopped it. The server's log has the details."
        await run_sync(self._close, study_id, problem)

    def _load(self, study_id: int) -> tuple[Rehearsal, Study, ResolvedProtocol]:
        with self._database.read() as db:
            rehearsal = db.get_one(Rehearsal, study_id)
            return rehearsal, rehearsal.study, rehearsal.study.current.plan

    async def _send_everyone(
        self, rehearsal: Rehearsal, study: Study, plan: ResolvedProtocol
    ) -> None:
        numbers = iter(range(plan.protocol.sample.target))
        model = None
        if not rehearsal.scripted:
            url = await run_sync(self._local.url)
            model = self._connections.model(local_endpoint(url, plan.rehearsal_model.name))

        async def one_after_another(http: aiohttp.ClientSession) -> None:
            for number in numbers:
                seed = derive_seed(study.seed, number)
                player = player_for(seed, plan, model)
                ids = Link(*(digest([seed, number, part])[:24] for part in range(3)))
                link = f"/s/{study.name}?{ids.query}"
                try:
                    await Visitor(http, self._own_url, plan, player).take_study(link)
                except aiohttp.ClientError:
                    # The app is shutting down, or was briefly away. The same link resumes.
                    await asyncio.sleep(leases.LEASE_SECONDS)
                    await Visitor(http, self._own_url, plan, player).take_study(link)

        connector, patience = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_read=120)
        async with (
            aiohttp.ClientSession(connector=connector, timeout=patience) as http,
            asyncio.TaskGroup() as crowd,
        ):
            for _ in range(rehearsal.concurrency):
                crowd.create_task(one_after_another(http))

    def _close(self, study_id: int, problem: str | None) -> None:
        with self._database.write() as db:
            rehearsal = db.get_one(Rehearsal, study_id)
            rehearsal.study.status, rehearsal.error = Status.CLOSED, rehearsal.error or problem

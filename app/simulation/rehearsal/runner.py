"""Plays the open rehearsals. After a restart, each participant carries on from their step."""

import asyncio
import logging
import time
from dataclasses import dataclass

import aiohttp
from anyio.to_thread import run_sync
from sqlalchemy import select

from app.jobs.processes import LocalServer
from app.participants.entry import Link
from app.participants.journey import LEASE_SECONDS
from app.simulation.rehearsal.players import player_for
from app.simulation.rehearsal.visitor import Visitor
from app.storage.database import Database
from app.storage.tables import Rehearsal, Status, Study
from study.common.errors import UserError
from study.common.files import derive_seed, digest
from study.dialogue.client import Connections
from study.dialogue.endpoint import local_endpoint
from study.dialogue.model import ModelError
from study.protocol.resolved import ResolvedProtocol

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Script:
    study_id: int
    name: str
    seed: str
    plan: ResolvedProtocol
    scripted: bool
    concurrency: int


class Rehearsals:
    def __init__(
        self, database: Database, connections: Connections, local: LocalServer, own_url: str
    ) -> None:
        self._database, self._connections = database, connections
        self._local, self._own_url = local, own_url
        self._playing: dict[int, asyncio.Task[None]] = {}

    async def tend(self) -> None:
        self._playing = {study: task for study, task in self._playing.items() if not task.done()}
        for script in await run_sync(self._claim, set(self._playing)):
            self._playing[script.study_id] = asyncio.create_task(self._play(script))
        if self._playing:
            for study_id in await run_sync(self._closed, set(self._playing)):
                self._playing.pop(study_id).cancel()

    async def stop(self) -> None:
        tasks = list(self._playing.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _closed(self, playing: set[int]) -> list[int]:
        with self._database.read() as db:
            closed = select(Study.id).where(Study.id.in_(playing), Study.status == Status.CLOSED)
            return list(db.scalars(closed))

    def _claim(self, playing: set[int]) -> list[_Script]:
        """Renew our leases when they are half spent, and take those that have run out."""
        now = time.time()
        renewal = Rehearsal.study_id.in_(playing) & (
            Rehearsal.lease_until < now + LEASE_SECONDS / 2
        )
        due = (
            select(Rehearsal)
            .join(Rehearsal.study)
            .where(Study.status == Status.OPEN, (Rehearsal.lease_until < now) | renewal)
        )
        with self._database.read() as db:
            if db.scalar(due) is None:
                return []
        scripts = []
        with self._database.write() as db:
            for one in db.scalars(due.with_for_update(of=Rehearsal)).all():
                one.lease_until = now + LEASE_SECONDS
                if (study := one.study).id not in playing:
                    plan = study.current.plan
                    scripts.append(
                        _Script(
                            study.id, study.name, study.seed, plan, one.scripted, one.concurrency
                        )
                    )
        return scripts

    async def _play(self, script: _Script) -> None:
        problem = None
        try:
            await self._send_everyone(script)
        except* (UserError, ModelError) as failures:
            problem = str(failures.exceptions[0])
        except* Exception:
            logger.exception("A rehearsal failed.")
            problem = "An unexpected error stopped it. The server's log has the details."
        await run_sync(self._close, script.study_id, problem)

    async def _send_everyone(self, script: _Script) -> None:
        plan = script.plan
        numbers = iter(range(plan.protocol.sample.target))
        model = None
        if not script.scripted:
            url = await run_sync(self._local.url)
            model = self._connections.model(local_endpoint(url, plan.rehearsal_model.name))

        async def one_after_another(http: aiohttp.ClientSession) -> None:
            for number in numbers:
                seed = derive_seed(script.seed, number)
                player = player_for(seed, plan, model)
                ids = Link(*(digest([seed, number, part])[:24] for part in range(3)))
                link = f"/s/{script.name}?{ids.query}"
                try:
                    await Visitor(http, self._own_url, plan, player).take_study(link)
                except aiohttp.ClientError:
                    # The app is shutting down, or was briefly away. The same link resumes.
                    await asyncio.sleep(LEASE_SECONDS)
                    await Visitor(http, self._own_url, plan, player).take_study(link)

        connector, patience = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(sock_read=120)
        async with (
            aiohttp.ClientSession(connector=connector, timeout=patience) as http,
            asyncio.TaskGroup() as crowd,
        ):
            for _ in range(script.concurrency):
                crowd.create_task(one_after_another(http))

    def _close(self, study_id: int, problem: str | None) -> None:
        with self._database.write() as db:
            rehearsal = db.get_one(Rehearsal, study_id)
            rehearsal.study.status, rehearsal.error = Status.CLOSED, rehearsal.error or problem

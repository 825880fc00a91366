"""Plays the episodes that a study's panel owes, for as long as this process holds the job."""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from anyio.to_thread import run_sync
from sqlalchemy.orm import Session

from app.jobs import leases
from app.jobs.processes import LocalServer
from app.simulation.panel import jobs
from app.simulation.panel.progress import simulator_failed
from app.storage.audit import SYSTEM, log
from app.storage.database import Database
from app.storage.panel_tables import PanelJob
from app.storage.tables import Study
from app.studies import lifecycle, spending
from app.studies.preflight import FAILED, with_functions_loaded
from app.studies.records.panel_episodes import record
from app.studies.spending import Account
from study.common.errors import UserError
from study.dialogue.client import Connections, Retries
from study.dialogue.episode import Episode
from study.dialogue.model import OutOfQuota
from study.dialogue.usage import Meter, Usage, metered
from study.protocol.panel_schedule import ArmEpisode, Attempt, play_as_served
from study.protocol.preflight import preflight
from study.protocol.resolved import ResolvedProtocol
from study.simulators.episodes import EPISODES_AT_ONCE
from study.simulators.trial import PreflightFailed

logger = logging.getLogger(__name__)

FAILURES_IN_A_ROW = 8
AT_ONCE_BESIDE_PEOPLE = 4
CHECK_SECONDS = 0.25
_ARM_FAILED = "An arm did not pass the preflight. Run the preflight to see why."
_SIMULATOR_FAILED = "A simulator did not pass the preflight."


class _GiveUp(UserError):
    def __init__(self, problem: str, culprit: str | None = None) -> None:
        super().__init__(problem)
        self.culprit = culprit


@dataclass
class Round:
    database: Database
    local: LocalServer
    study_id: int
    number: int
    retries: Retries
    # Set to hand the job over to the next worker.
    halt: threading.Event = field(default_factory=threading.Event)
    on_scored: Callable[[], None] = lambda: None

    _owed: list[ArmEpisode] = field(default_factory=list)
    _at_once: int = EPISODES_AT_ONCE
    _streaks: Counter[object] = field(default_factory=Counter)
    _gave_up: _GiveUp | None = None
    _meter: Meter[Account] = field(default_factory=Meter)
    _connections: Connections | None = None

    def play(self) -> None:
        """Block until it ends. It has its own loop, since tools would stall the web app's."""
        problem = culprit = None
        try:
            if not asyncio.run(self._play_while_held()):
                with self._job() as (db, study, job):
                    if job:
                        leases.release(db.connection(), PanelJob, PanelJob.study_id == study.id)
                return
        except UserError as error:
            problem, culprit = str(error), error.culprit if isinstance(error, _GiveUp) else None
        except Exception:
            logger.exception("The panel failed.")
            problem = "An unexpected error stopped it. The server's log has the details."
        with self._job() as (db, study, job):
            if job:
                if problem and problem.startswith((_ARM_FAILED, _SIMULATOR_FAILED)):
                    log(db, study, SYSTEM, FAILED, "It ran before the panel.")
                jobs.finish(db, study, job, problem, culprit)

    async def _play_while_held(self) -> bool:
        """Return whether it got to the end."""
        playing = asyncio.create_task(self._play_all())
        try:
            while not (await asyncio.wait([playing], timeout=CHECK_SECONDS))[0]:
                if self.halt.is_set() or not await run_sync(self._keep_lease):
                    return False
        finally:
            playing.cancel()
            await asyncio.wait([playing])
            await run_sync(spending.store, self.database, self._meter)
        playing.result()
        return True

    async def _play_all(self) -> None:
        plan = await run_sync(self._load)
        if not self._owed:
            return
        url = await run_sync(self.local.wait_for, jobs.local_models(self._owed))
        with metered(partial(self._meter.add, Account(self.study_id, "preflights"))):
            checked = await self._preflight(plan, url)
        waiting = iter(self._owed)

        async def one_after_another(worker: int, connections: Connections) -> None:
            while worker < self._at_once and not self._gave_up and (planned := next(waiting, None)):
                try:
                    attempt = await play_as_served(checked, planned, connections, url, self._used)
                except OutOfQuota as error:
                    self._gave_up = _GiveUp(f"{OutOfQuota.LEAD}.", error.advice)
                    return
                self._count(planned, attempt.episode)
                await run_sync(self._store, planned, attempt)
                if attempt.episode.outcomes is not None:
                    self.on_scored()

        async with Connections(self.retries) as connections, asyncio.TaskGroup() as workers:
            self._connections = connections
            for worker in range(EPISODES_AT_ONCE):
                workers.create_task(one_after_another(worker, connections))
        if self._gave_up:
            raise self._gave_up

    async def _preflight(self, plan: ResolvedProtocol, url: str | None) -> ResolvedProtocol:
        """A server that now answers with another model would score an arm that nobody met."""
        idle = set(plan.protocol.arm_names) - {planned.policy.arm.name for planned in self._owed}
        due = {planned.member.name: planned.member for planned in self._owed}
        try:
            served = await run_sync(partial(with_functions_loaded, plan, self.local, idle=idle))
            return await preflight(served, url, simulators=list(due.values()), idle=idle)
        except PreflightFailed as failed:
            problems = [_ARM_FAILED] if failed.arms else []
            if failed.simulators:
                problems += [_SIMULATOR_FAILED, *failed.simulators]
            raise _GiveUp("\n".join(problems), "\n".join(failed.arms) or None) from None

    def _used(self, role: str, name: str, usage: Usage) -> None:
        self._meter.add(Account(self.study_id, "panel", role, name), usage)

    def _count(self, planned: ArmEpisode, episode: Episode) -> None:
        arm, simulator = (planned.policy.arm.name, planned.policy.checkpoint), planned.member.name
        if episode.outcomes is not None:
            self._streaks[arm] = self._streaks[simulator] = 0
            return
        who = simulator if simulator_failed(episode) else arm
        self._streaks[who] += 1
        if self._streaks[who] == FAILURES_IN_A_ROW:
            failed = f"failed {FAILURES_IN_A_ROW} episodes in a row."
            self._gave_up = self._gave_up or (
                _GiveUp(f"The simulator {simulator!r} {failed}")
                if who == simulator
                else _GiveUp(f"An arm {failed}", f"It was {planned.policy.arm.name!r}.")
            )

    def _load(self) -> ResolvedProtocol:
        with self.database.read() as db:
            study = db.get_one(Study, self.study_id)
            self._owed = jobs.owed(db, study, round=self.number)
            self._review(db, study, db.get_one(PanelJob, study.id))
            spending.require_money(db, study)
            return study.current.plan

    def _keep_lease(self) -> bool:
        is_waiting = bool(self._connections and self._connections.waiting)
        with self.database.read() as db:
            study = db.get_one(Study, self.study_id)
            job = jobs.held(db, study, round=self.number, worker=self.database.worker)
            if job is None or not (leases.needs_renewing(job) or (is_waiting and not job.waiting)):
                return job is not None
            self._review(db, study, job)
        spending.store(self.database, self._meter)
        with self._job() as (db, study, job):
            if job:
                job.waiting = is_waiting
                leases.renew(db.connection(), PanelJob, PanelJob.study_id == study.id)
            return job is not None

    def _review(self, db: Session, study: Study, job: PanelJob) -> None:
        if job.schedule_sha256 != jobs.stamp(study):
            raise UserError(f"{jobs.CHANGED} since it was started.")
        if jobs.studies_on_same_servers(db, self._owed):
            self._at_once = AT_ONCE_BESIDE_PEOPLE

    def _store(self, planned: ArmEpisode, attempt: Attempt) -> None:
        spending.store(self.database, self._meter)
        # Kept even if the job has been stopped or taken over, since it may have been paid for.
        with self._job() as (db, study, _):
            record(db, study, planned.key, attempt, round=self.number)
            # Those under way are finished, since most of their cost is already paid.
            if why := spending.why_over_budget(db, study):
                self._gave_up = self._gave_up or _GiveUp(why)

    @contextmanager
    def _job(self) -> Iterator[tuple[Session, Study, PanelJob | None]]:
        with self.database.write() as db:
            lifecycle.lock(db, study := db.get_one(Study, self.study_id))
            yield db, study, jobs.held(db, study, round=self.number, worker=self.database.worker)


class Panels:
    """Takes up the panel jobs that no worker holds: new ones, and those that a restart left."""

    def __init__(self, database: Database, local: LocalServer, retries: Retries) -> None:
        self._database, self._local, self._retries = database, local, retries
        self._threads: dict[int, threading.Thread] = {}
        self._halt = threading.Event()
        self._lock = threading.Lock()

    def tend(self) -> None:
        with self._lock:
            if self._halt.is_set():
                return
            self._threads = {study: one for study, one in self._threads.items() if one.is_alive()}
            with self._database.read() as db:
                free = jobs.abandoned(db, besides=self._threads)
            for study_id in free:
                self._take_up(study_id)

    def hand_over(self) -> None:
        """Stop, and let the next worker begin at once."""
        with self._lock:
            self._halt.set()
        for thread in self._threads.values():
            thread.join()

    def _take_up(self, study_id: int) -> None:
        with self._database.write() as db:
            number = jobs.claim(db, db.get_one(Study, study_id))
        if number is not None:
            round = Round(self._database, self._local, study_id, number, self._retries, self._halt)
            self._threads[study_id] = threading.Thread(target=round.play, daemon=True)
            self._threads[study_id].start()

"""Writes the agent's replies, whether or not a browser is listening."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

from anyio.to_thread import run_sync

from app.chat import jobs
from app.chat.jobs import Job
from app.enrolment.journey import LEASE_SECONDS
from app.processes import LocalServer
from app.rehearsal.lines import scripted_move, stream_words
from app.storage.database import Database
from app.storage.tables import Participant
from study.dialogue.client import Connections, Reply, Retries
from study.dialogue.episode import AGENT, Event, Failed
from study.dialogue.loop import carry_out
from study.dialogue.model import ModelError

logger = logging.getLogger(__name__)

# Proxies close a connection that stays silent for long.
KEEP_ALIVE_SECONDS = 10
# Long enough for a model server to restart, since a participant who is sent away is lost.
PATIENT_RETRIES = Retries(attempts=10, within_seconds=120)


class LiveReply:
    """The text so far. It lives in memory only; the database gets the finished reply."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.text = ""
        self.first_token_at: float | None = None
        self.over = False
        self._changed = asyncio.Event()

    def show(self, text: str) -> None:
        self.text = text
        self.first_token_at = (self.first_token_at or time.time()) if text else None
        self._wake()

    def end(self) -> None:
        self.over = True
        self._wake()

    async def follow(self) -> AsyncIterator[str]:
        while not self.over:
            changed = self._changed
            yield self.text
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), KEEP_ALIVE_SECONDS)

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


class Replies:
    def __init__(self, database: Database, connections: Connections, local: LocalServer) -> None:
        self._database, self._connections, self._local = database, connections, local
        self._loop = asyncio.get_running_loop()
        self._live: dict[tuple[int, int], LiveReply] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def owed(self, participant: Participant) -> Job | None:
        return jobs.owed(participant, self._database.worker)

    def start(self, job: Job | None) -> None:
        """Begin a job that has been committed. Safe from any thread, and safe to repeat."""
        if job:
            self._loop.call_soon_threadsafe(self._spawn, job)

    def live(self, participant_id: int, position: int) -> LiveReply | None:
        return self._live.get((participant_id, position))

    async def tend(self) -> None:
        """Renew our leases, and take over those that have run out."""
        await run_sync(self._tend, [participant for participant, _ in self._live])

    async def hand_over(self) -> None:
        """Stop, and let the next worker begin at once."""
        participants = [participant for participant, _ in self._live]
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await run_sync(self._set_leases, participants, 0)

    def _tend(self, participants: list[int]) -> None:
        self._set_leases(participants, time.time() + LEASE_SECONDS)
        with self._database.read() as db:
            tokens = jobs.abandoned(db)
        for token in tokens:
            with self._database.write() as db:
                job = jobs.take_over(db, token)
            self.start(job)

    def _set_leases(self, participants: list[int], until: float) -> None:
        if participants:
            with self._database.write() as db:
                jobs.set_leases(db, participants, until)

    def _spawn(self, job: Job) -> None:
        key = job.participant_id, job.position
        if key not in self._live:
            self._live[key] = LiveReply(job)
            task = asyncio.create_task(self._write(self._live[key]))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _write(self, live: LiveReply) -> None:
        job = live.job
        try:
            event: Event
            signals: dict[str, Any] = {}
            try:
                reply = await self._generate(live)
                event = await run_sync(
                    carry_out, job.plan.task, job.scenario, job.events, reply.move
                )
                # A hosted alias can move to another model in mid-study. Only this would show it.
                signals |= {"model": reply.model, "finish_reason": reply.finish_reason}
            except ModelError as error:
                logger.warning("A reply failed after its retries: %s", error.reason)
                event = Failed(AGENT, error.reason, str(error))
            signals["seconds"] = round(time.time() - job.asked_at, 3)
            if live.first_token_at:
                signals["first_token_seconds"] = round(live.first_token_at - job.asked_at, 3)
            if following := await run_sync(self._store, job, event, signals):
                self._spawn(following)
        except Exception:
            logger.exception(
                "A reply was not stored. It will be written again when its lease ends."
            )
        finally:
            del self._live[job.participant_id, job.position]
            live.end()

    async def _generate(self, live: LiveReply) -> Reply:
        job = live.job
        arm, task = job.arm, job.plan.task
        if job.script_seed:
            move = await run_sync(scripted_move, task, job.scenario, job.events, job.script_seed)
            await stream_words(move.text, live.show)
            return Reply(move.text, calls=move.calls)
        messages, tools = await run_sync(job.request)
        local_url = None if arm.endpoint else await run_sync(self._local.url)
        model = self._connections.model(arm.address(job.checkpoint, local_url))
        return await model.reply(messages, arm.decoding, tools=tools, on_text=live.show)

    def _store(self, job: Job, event: Event, signals: dict[str, Any]) -> Job | None:
        with self._database.write() as db:
            return jobs.finish(db, job, event, signals)

"""Sees each reply through to the database, whether or not a browser is listening."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from anyio.to_thread import run_sync

from app.jobs import leases, metrics
from app.jobs.leases import LEASE_SECONDS
from app.participants.chat import jobs
from app.participants.chat.agent import Agent
from app.participants.chat.live import LiveReply
from app.participants.chat.queries import Chat
from app.storage.database import UNAVAILABLE, Database, explain
from app.storage.tables import ReplyJob
from app.storage.writer import Writer
from study.dialogue.client import Retries
from study.dialogue.episode import AGENT, Event
from study.dialogue.loop import failed
from study.dialogue.model import ModelError

logger = logging.getLogger(__name__)

# Long enough for a model server to restart, since a participant who is sent away is lost.
PATIENT_RETRIES = Retries(attempts=10, within_seconds=120)
STORE_AGAIN_SECONDS = 1
# What the replies under way get to finish in, at a shutdown.
GRACE_SECONDS = 15
# After an outage every lease has run out, and their holders need a moment to renew them.
SETTLING_SECONDS = 3


class Replies:
    def __init__(self, database: Database, writer: Writer, agent: Agent, grace: float) -> None:
        self._database, self._writer, self._agent, self._grace = database, writer, agent, grace
        self._loop = asyncio.get_running_loop()
        self._live: dict[tuple[int, int], LiveReply] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._settled_at = 0.0
        self._ending: asyncio.Task[None] | None = None

    @property
    def is_ending(self) -> bool:
        return self._ending is not None

    def start(self, chat: Chat) -> None:
        """Begin a reply whose job this worker has just committed."""
        if chat.speaker == AGENT and chat.reply_key not in self._live:
            self._live[chat.reply_key] = live = LiveReply(chat)
            self._run(self._write(live))

    def start_from_thread(self, chat: Chat | None) -> None:
        if chat:
            self._loop.call_soon_threadsafe(self.start, chat)

    async def claim(self, token: str) -> bool:
        """Begin their reply, if no worker holds it."""
        if chat := await self._writer.commit(partial(jobs.take_over, token=token)):
            self.start(chat)
        return chat is not None

    def live(self, reply_key: tuple[int, int]) -> LiveReply | None:
        return self._live.get(reply_key)

    async def keep_streams_alive(self) -> None:
        for live in self._live.values():
            live.wake()

    async def tend(self) -> None:
        """Renew our leases, and take over those that have run out."""
        now = time.monotonic()
        ageing = [one for one in self._live.values() if one.began_at < now - LEASE_SECONDS / 4]
        try:
            await self._change_leases(leases.renew, ageing)
            await asyncio.gather(*map(self._store_failure, ageing))
            if now < self._settled_at or self.is_ending:
                return
            tokens = await run_sync(self._abandoned)
        except UNAVAILABLE:
            self._settled_at = time.monotonic() + SETTLING_SECONDS
            raise
        await asyncio.gather(*map(self._take_over, tokens))

    def end(self) -> asyncio.Task[None]:
        """Finish what can be finished in time, and let another worker begin the rest at once."""
        self._ending = self._ending or self._loop.create_task(self._wind_down())
        return self._ending

    def _run(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _wind_down(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._grace):
                while self._tasks:
                    await asyncio.wait(self._tasks)
        unfinished = list(self._live.values())
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with suppress(*UNAVAILABLE):
            await self._change_leases(leases.release, unfinished)

    def _abandoned(self) -> list[str]:
        with self._database.snapshot() as connection:
            return jobs.abandoned(connection)

    async def _take_over(self, token: str) -> None:
        if await self.claim(token):
            logger.info("Took over a reply whose lease had run out.")
            metrics.TAKEOVERS.inc()

    async def _change_leases(self, change: Callable[..., object], replies: list[LiveReply]) -> None:
        if people := [live.chat.participant_id for live in replies]:
            theirs = ReplyJob.participant_id.in_(people)
            await self._writer.commit(partial(change, table=ReplyJob, jobs=theirs))

    async def _store_failure(self, live: LiveReply) -> None:
        """Their Stop may arrive at any worker, which must know whether the model is failing."""
        if (failure := live.failure) != live.stored_failure:
            before, live.stored_failure = live.stored_failure, failure
            try:
                await self._writer.commit(
                    partial(jobs.set_failure, chat=live.chat, failure=failure)
                )
            except UNAVAILABLE:
                # `tend` will try again.
                live.stored_failure = before

    async def _write(self, live: LiveReply) -> None:
        async def on_retry(error: ModelError) -> None:
            live.failed_attempt = failed(AGENT, error)
            live.wake()
            await self._store_failure(live)

        def on_recovery() -> None:
            live.failed_attempt = None
            self._run(self._store_failure(live))

        try:
            event, signals = await self._agent.move(live, on_retry, on_recovery)
            live.result = await self._store(live.chat, event, signals)
            if live.result:
                metrics.count_reply(event, signals)
                self.start(live.result)
        except Exception:
            logger.exception(
                "A reply was not stored. It will be written again when its lease ends."
            )
        finally:
            del self._live[live.chat.reply_key]
            live.end()

    async def _store(self, chat: Chat, event: Event, signals: dict[str, Any]) -> Chat | None:
        """Hold on to it through an outage, since the participant has already read it."""
        finish = partial(jobs.finish, chat=chat, event=event, signals=signals)
        reported = False
        while True:
            try:
                return await self._writer.commit(finish)
            except UNAVAILABLE as error:
                if not reported:
                    logger.error(
                        "A reply is waiting to be stored.", extra={"cause": explain(error)}
                    )
                reported = True
            await asyncio.sleep(STORE_AGAIN_SECONDS)

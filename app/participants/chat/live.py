"""A reply while it is being written. It lives in memory only; the database gets the whole."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

from app.participants.chat.queries import Chat
from study.dialogue.client import OnText, Reply
from study.dialogue.episode import AGENT, Failed, StopReason
from study.dialogue.loop import failed_try
from study.protocol.schema import Pace

# Someone who stops after waiting this long for the model's next word did not choose to leave.
STALLED_SECONDS = 20
TICK_SECONDS = 0.05


class LiveReply:
    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.began_at = time.monotonic()
        # When the model last wrote anything, or None once it has finished.
        self.heard_at: float | None = self.began_at
        # The latest attempt that failed, until words come, and what the database knows of it.
        self.failed_attempt = self.stored_failure = failed_try(chat.events)
        self.text = ""
        self.first_token_at: float | None = None
        self.over = False
        # The chat with this reply in it, once that has been committed.
        self.result: Chat | None = None
        self._listeners: list[asyncio.Future[None]] = []

    @property
    def failure(self) -> Failed | None:
        """How the model is failing, if it is."""
        is_stalled = self.heard_at and time.monotonic() - self.heard_at >= STALLED_SECONDS
        if is_stalled and not self.failed_attempt:
            return Failed(AGENT, StopReason.TIMEOUT, f"no words for {STALLED_SECONDS} s")
        return self.failed_attempt

    def show(self, text: str) -> None:
        if text != self.text:
            self.text = text
            self.first_token_at = (self.first_token_at or time.monotonic()) if text else None
            self.wake()

    def end(self) -> None:
        self.over = True
        self.wake()

    def change(self) -> asyncio.Future[None]:
        """Resolve when there is news, or when a listener should show that it is still there."""
        self._listeners.append(listener := asyncio.get_running_loop().create_future())
        return listener

    def wake(self) -> None:
        for listener in self._listeners:
            if not listener.cancelled():
                listener.set_result(None)
        self._listeners.clear()


async def paced(
    write: Callable[[OnText], Coroutine[Any, Any, Reply]], show: OnText, pace: Pace, asked_at: float
) -> Reply:
    """Show a reply at an even pace, so that a quick model can't be told by its speed.

    Return only once all has been shown, or a reload would bring the rest at once.
    """
    written = ""

    def keep(text: str) -> None:
        nonlocal written
        written = text

    writing = asyncio.create_task(write(keep))
    shown, last = 0.0, max(asked_at + (pace.first_words_seconds or 0), time.monotonic())
    try:
        while True:
            reply = writing.result() if writing.done() else None
            if reply:
                written = "" if reply.calls else reply.text
            if (now := time.monotonic()) > last:
                # Time in which the model was silent is not made up for afterwards.
                due = shown + (now - last) * (pace.characters_per_second or math.inf)
                shown, last = min(due, len(written)), now
                show(written[: math.ceil(shown)])
            if reply and shown >= len(written):
                return reply
            await asyncio.sleep(TICK_SECONDS)
    finally:
        writing.cancel()

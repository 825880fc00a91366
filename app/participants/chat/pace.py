"""Shows replies at the protocol's even pace, so that a quick model can't be told by its speed."""

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

from study.dialogue.client import OnText, Reply
from study.protocol.schema import Pace

TICK_SECONDS = 0.05


async def paced(
    write: Callable[[OnText], Coroutine[Any, Any, Reply]], show: OnText, pace: Pace, asked_at: float
) -> Reply:
    """Return only once all has been shown, or a reload would bring the rest at once."""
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

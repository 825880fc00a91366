"""Holds requests back, to keep within an endpoint's caps and to wait out its rate limit.

Requests with one host and key share a throttle throughout the process. Its threads have their own
event loops, so asyncio's locks won't do.
"""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from study.dialogue.endpoint import HOSTED_AT_ONCE, Endpoint, host_of

# A little long, since requests don't all take the same time to arrive.
MINUTE_SECONDS = 61.0
# An endpoint's caps bind the others on its key for this long after its last request.
CAPS_LAST_SECONDS = 120
# A refusal comes sooner than this, so a request that is still silent no longer holds others back.
REFUSAL_SECONDS = 5
# The pause after a refusal doubles this many times.
DOUBLINGS = 3
LOOK_SECONDS = 0.5


class Refusal(NamedTuple):
    # When the server began to refuse every request for a model.
    since: float
    detail: str


@dataclass(eq=False)
class Turn:
    """One request's leave to be sent. Tell the throttle how it went, and then that it is over."""

    model: str
    sent_at: float


class _Caps(NamedTuple):
    at_once: int | None
    a_minute: int | None
    is_hosted: bool


class Throttle:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A function that wakes each waiting request, the earliest first.
        self._line: deque[Callable[[], object]] = deque()
        self._caps_seen_at: dict[_Caps, float] = {}
        self._running = 0
        self._starts: deque[float] = deque()
        self._paused_until, self._pauses = 0.0, 0
        # Those sent since the last pause that have had no answer yet, and how many there may be.
        self._unanswered: set[Turn] = set()
        self._most_unanswered = math.inf
        self.refusals: dict[str, Refusal] = {}

    @property
    def is_paused(self) -> bool:
        return time.monotonic() < self._paused_until

    async def turn(self, endpoint: Endpoint, waiting: Callable[[], Awaitable[None]]) -> Turn:
        """Wait in line. `waiting` is called every so often meanwhile, and may raise to give up."""
        is_hosted = endpoint.dialect == "openai"
        caps = _Caps(endpoint.max_concurrent, endpoint.requests_per_minute, is_hosted)
        with self._lock:
            self._caps_seen_at[caps] = time.monotonic()
            if not (self._line or self._delay()):
                return self._start(endpoint)
            loop, woken = asyncio.get_running_loop(), asyncio.Event()
            self._line.append(wake := partial(loop.call_soon_threadsafe, woken.set))
        try:
            while True:
                with self._lock:
                    delay = self._delay() if self._line[0] is wake else math.inf
                    if not delay:
                        return self._start(endpoint)
                    self._caps_seen_at[caps] = time.monotonic()
                    woken.clear()
                await waiting()
                timer = loop.call_later(min(delay, LOOK_SECONDS), woken.set)
                await woken.wait()
                timer.cancel()
        finally:
            with self._lock:
                self._line.remove(wake)
                self._wake_first()

    def accepted(self, turn: Turn) -> None:
        with self._lock:
            self.refusals.pop(turn.model, None)
            if turn in self._unanswered:
                self._unanswered.remove(turn)
                self._pauses, self._most_unanswered = 0, 2 * self._most_unanswered
                self._wake_first()

    def refused(self, turn: Turn, detail: str, *, first_pause: float, asked_for: float) -> None:
        """Pause everyone, and then let one request try, since refused ones count to a limit too."""
        with self._lock:
            now, pause = time.monotonic(), asked_for
            earlier = self.refusals.get(turn.model)
            self.refusals[turn.model] = Refusal(earlier.since if earlier else now, detail)
            # The others that were sent with it say nothing new.
            if turn in self._unanswered:
                self._unanswered.clear()
                pause = max(pause, first_pause * 2 ** min(self._pauses, DOUBLINGS))
                self._pauses, self._most_unanswered = self._pauses + 1, 1.0
            self._paused_until = max(self._paused_until, now + pause)

    def end(self, turn: Turn) -> None:
        with self._lock:
            self._running -= 1
            self._unanswered.discard(turn)
            self._wake_first()

    def _start(self, endpoint: Endpoint) -> Turn:
        self._running += 1
        self._starts.append(now := time.monotonic())
        self._unanswered.add(turn := Turn(endpoint.model, now))
        return turn

    def _wake_first(self) -> None:
        if self._line:
            self._line[0]()

    def _delay(self) -> float:
        """Return the seconds until a request may start, or infinity if another must end first."""
        now = time.monotonic()
        at_once, a_minute = self._caps(now)
        if self._running >= at_once or self._awaits_answers(now):
            return math.inf
        while self._starts and self._starts[0] <= now - MINUTE_SECONDS:
            self._starts.popleft()
        free_at = self._starts[0] + MINUTE_SECONDS if len(self._starts) >= a_minute else now
        return max(free_at, self._paused_until, now) - now

    def _awaits_answers(self, now: float) -> bool:
        recent = (one.sent_at > now - REFUSAL_SECONDS for one in self._unanswered)
        most = self._most_unanswered
        # The first test spares a crowd the second.
        return len(self._unanswered) >= most and sum(recent) >= most

    def _caps(self, now: float) -> tuple[float, float]:
        """The lowest that is stated holds for all, so that no arm is slower for its settings."""
        at_once = a_minute = usual = math.inf
        for caps, seen_at in self._caps_seen_at.items():
            if seen_at >= now - CAPS_LAST_SECONDS:
                at_once = min(at_once, caps.at_once or math.inf)
                a_minute = min(a_minute, caps.a_minute or math.inf)
                usual = HOSTED_AT_ONCE if caps.is_hosted else usual
        return usual if at_once == math.inf else at_once, a_minute


_throttles: dict[tuple[str, str | None], Throttle] = {}
_host_of = cache(host_of)


def throttle_of(endpoint: Endpoint) -> Throttle:
    key = _host_of(endpoint.url), endpoint.api_key_env
    return _throttles.get(key) or _throttles.setdefault(key, Throttle())

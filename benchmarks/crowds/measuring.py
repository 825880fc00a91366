"""Sends a crowd through a study, and measures the server. It is the same for both sides."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from statistics import quantiles
from typing import Any

import aiohttp
import psutil

from tests.support.crowd.model import CrowdModel
from tests.support.crowd.person import browser


async def measure(
    servers: Sequence[psutil.Process],
    model: CrowdModel,
    new_person: Callable[[aiohttp.ClientSession, int], Any],
    *,
    count: int,
    turns: int,
    arrivals_seconds: float,
) -> tuple[dict[str, float], list[Any]]:
    """With `arrivals_seconds`, nobody waits for the others, and the pages count towards a turn."""

    async def visit(person: Any) -> None:
        await asyncio.sleep(person.number / count * arrivals_seconds)
        await person.enter()
        await chat(person)
        await person.finish()

    async def nothing(person: Any) -> None:
        pass

    async def chat(person: Any) -> None:
        # Spread over one reply's time, or they would all stay in step.
        await asyncio.sleep(person.number / count * model.tokens * model.seconds_a_token)
        for _ in range(turns):
            await person.say()

    async with AsyncExitStack() as browsers:
        people = [
            new_person(await browsers.enter_async_context(browser()), number)
            for number in range(count)
        ]
        phases = (nothing, visit, nothing) if arrivals_seconds else (_enter, chat, _finish)
        marks = [_mark(servers)]
        for phase in phases:
            await asyncio.gather(*map(phase, people))
            marks.append(_mark(servers))
        memory = sum(one.memory_full_info().pss for one in _family(servers))

    clock, cpu, own_cpu = zip(*marks, strict=True)
    first, last = [], []
    for turn in (turn for person in people for turn in person.turns):
        timing = model.timings[turn.text]
        on_the_way = timing.asked_at - turn.sent_at
        first.append(1000 * (on_the_way + turn.first_at - timing.first_at))
        last.append(1000 * (on_the_way + turn.last_at - timing.last_at))
        assert turn.last_at, "a reply never ended"
    figures = {
        "people": count,
        "cpu_ms_per_turn": 1000 * (cpu[2] - cpu[1]) / (count * turns),
        "turns_a_second": count * turns / (clock[2] - clock[1]),
        **_spread("added_first_token", first),
        **_spread("added_last_token", last),
        "memory_mb": memory / 1e6,
        "entry_seconds": clock[1] - clock[0],
        "other_cpu_ms_per_person": 1000 * (cpu[1] - cpu[0] + cpu[3] - cpu[2]) / count,
        "harness_cores": (own_cpu[2] - own_cpu[1]) / (clock[2] - clock[1]),
    }
    return {name: round(value, 2) for name, value in figures.items()}, people


async def _enter(person: Any) -> None:
    await person.enter()


async def _finish(person: Any) -> None:
    await person.finish()


def _family(servers: Sequence[psutil.Process]) -> list[psutil.Process]:
    return [one for server in servers for one in (server, *server.children(recursive=True))]


def _mark(servers: Sequence[psutil.Process]) -> tuple[float, float, float]:
    """Return the time, and the seconds of CPU that the servers and this process have used."""
    used = 0.0
    for process in _family(servers):
        with suppress(psutil.NoSuchProcess):
            used += sum(process.cpu_times()[:4])
    return time.perf_counter(), used, time.process_time()


def _spread(name: str, values: Sequence[float]) -> dict[str, float]:
    cuts = quantiles(values, n=20, method="inclusive")
    return {f"{name}_p50_ms": cuts[9], f"{name}_p95_ms": cuts[18]}

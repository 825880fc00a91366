"""Measures what the app adds to a crowd's chats, beside the same chat written for oTree.

    python benchmarks/load.py [--quick] [--json] [--postgresql [--workers N]] [--stored N]

docs/methods/performance.md gives the method.
"""

import argparse
import asyncio
import gc
import json
import random
import resource
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import httpx
import psutil
import uvloop

# Run as a script, Python would look only in this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from app.accounts import accounts
from app.studies import lifecycle
from benchmarks.crowds import otree
from benchmarks.crowds.measuring import measure
from benchmarks.crowds.stored import add_finished
from study.dialogue.exchange import gather_seconds
from tests.support.crowd.model import CrowdModel
from tests.support.crowd.person import CrowdPerson
from tests.support.crowd.served import Served
from tests.support.postgres import Postgres

TARGET_PEOPLE, TARGET_CPU, TARGET_DELAY = 160, 1 / 2, 1 / 4
COLUMNS = {
    "people": "people",
    "cpu_ms_per_turn": "CPU ms/turn",
    "turns_a_second": "turns/s",
    "added_first_token_p50_ms": "first p50",
    "added_first_token_p95_ms": "first p95",
    "added_last_token_p50_ms": "last p50",
    "added_last_token_p95_ms": "last p95",
    "memory_mb": "MB",
    "entry_seconds": "entry s",
    "harness_cores": "harness CPU",
    "lost": "lost",
}


async def ours(options: argparse.Namespace, folder: Path, count: int) -> dict[str, Any]:
    async with CrowdModel() as model:
        with ExitStack() as stack:
            postgres = stack.enter_context(Postgres(fsync=True)) if options.postgresql else None
            url = postgres and postgres.new_database()
            served = Served(folder, database_url=url, workers=options.workers)
            served.open_study(model.url)
            with served.write() as db:
                add_finished(db, lifecycle.find(db, "persuasion"), options.stored, random.Random(0))
            stack.enter_context(served)
            # One worker's answer does not mean that the others have started.
            await asyncio.sleep(options.workers - 1)
            servers = [psutil.Process(one.pid) for one in (served.process, postgres) if one]
            figures, people = await measure(
                servers,
                model,
                lambda http, number: CrowdPerson(http, served.url, number),
                count=count,
                turns=options.turns,
                arrivals_seconds=options.arrivals,
            )
            return figures | {
                "lost": len(served.discrepancies(people)),
                "retried": sum(person.setbacks.total() for person in people),
                "monitor_ms": time_monitor(served),
            }


def time_monitor(served: Served) -> float:
    with served.write() as db:
        sign_in = accounts.new_link(db)
    with httpx.Client(base_url=served.url) as console:
        console.post(sign_in)
        times = []
        for _ in range(5):
            began = time.perf_counter()
            console.get("/admin/studies/persuasion/live?status=open").raise_for_status()
            times.append(time.perf_counter() - began)
    return round(1000 * median(times), 1)


async def theirs(
    options: argparse.Namespace, folder: Path, count: int, batched: bool = False
) -> dict[str, Any]:
    """With `batched`, oTree's app passes tokens on a few at a time, as ours does in a crowd."""
    gather = gather_seconds(count) if batched else 0
    async with CrowdModel() as model:
        with otree.running(options.otree, folder, model.url, count, gather) as (server, link):
            figures, people = await measure(
                [server],
                model,
                lambda http, number: otree.OtreePerson(http, link, number),
                count=count,
                turns=options.turns,
                arrivals_seconds=options.arrivals,
            )
    return figures | {"lost": otree.lost(folder, people)}


def show(found: dict[str, list[dict[str, Any]]]) -> None:
    print("Delays are those added to the model's own, in ms.")
    print(f"{'':15}" + "".join(f"{label:>12}" for label in COLUMNS.values()))
    for side, rows in found.items():
        for row in rows:
            print(f"{side:15}" + "".join(f"{row[name]:>12g}" for name in COLUMNS))
    print(f"Requests sent again: {sum(row['retried'] for row in found['sim2human'])}.")
    print(f"The monitor took {found['sim2human'][-1]['monitor_ms']:g} ms.")
    for own, other in zip(found["sim2human"], found.get("oTree", ()), strict=False):
        if own["people"] == TARGET_PEOPLE:
            print(f"At {TARGET_PEOPLE} people:")
            for name, target in (
                ("cpu_ms_per_turn", TARGET_CPU),
                ("added_first_token_p95_ms", TARGET_DELAY),
                ("added_last_token_p95_ms", TARGET_DELAY),
            ):
                share = own[name] / other[name]
                print(f"{COLUMNS[name]}: {share:.0%} of oTree's; the target is {target:.0%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="only our side, at 160 people")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--people", type=int, nargs="+", help="40, 160 and 320 by default")
    parser.add_argument("--turns", type=int, default=10, choices=range(1, 30), metavar="1..29")
    parser.add_argument(
        "--arrivals",
        type=float,
        default=0,
        help="seconds to spread them over, with no waiting for others",
    )
    parser.add_argument("--stored", type=int, default=0, help="finished participants to add first")
    parser.add_argument("--postgresql", action="store_true", help="ours on a new PostgreSQL server")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--otree", type=Path, help="keep oTree's environment in this folder")
    options = parser.parse_args()
    counts = options.people or ([TARGET_PEOPLE] if options.quick else [40, 160, 320])
    sides = {"sim2human": ours} | (
        {} if options.quick else {"oTree": theirs, "oTree, batched": partial(theirs, batched=True)}
    )
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(8192, most), most))
    # A pause in this process would be counted against the servers.
    gc.disable()
    found: dict[str, list[dict[str, Any]]] = {side: [] for side in sides}
    with tempfile.TemporaryDirectory() as scratch:
        if not options.quick:
            options.otree = (options.otree or Path(scratch, "otree")).absolute()
            otree.install(options.otree)
        for count in counts:
            for side, run in sides.items():
                if side == "oTree, batched" and not gather_seconds(count):
                    continue
                print(f"{side} with {count} people", file=sys.stderr)
                folder = Path(tempfile.mkdtemp(dir=scratch))
                found[side].append(uvloop.run(run(options, folder, count)))
                gc.collect()
    if options.json:
        print(json.dumps(found["sim2human"][-1] if options.quick else found))
    else:
        show(found)


if __name__ == "__main__":
    main()

"""Measures the memory that open customer-service episodes add, and the time that `score` takes.

python benchmarks/episodes.py [--episodes N] [--score DOMAIN FILE]

It uses whichever corpora are in SIM2HUMAN_DATA, and the shop.
"""

import argparse
import gc
import statistics
import subprocess
import sys
import time
from itertools import cycle, islice
from pathlib import Path

import psutil

from study.dialogue.episode import AGENT, USER, Event, Said
from study.dialogue.model import Move
from study.dialogue.task import AGENTS_TURN, Scenario
from study.dialogue.tools import Records
from study.tasks.customer_service import CustomerService

TARGET_MEGABYTES = 100
TIMED_RUNS = 5


def megabytes() -> float:
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def open_episode(task: CustomerService, scenario: Scenario) -> tuple[list[Event], Records]:
    """Return an episode at its largest: every reference call made, and its records in hand."""
    events: list[Event] = [Said(AGENT, task.greeting)]
    for number, call in enumerate(task.solution(scenario).calls):
        events.append(Said(USER, f"Message {number}. {'word ' * 40}"))
        events.append(task.carry_out(scenario, events, AGENTS_TURN, Move("", (call,))))
        events.append(Said(AGENT, f"Reply {number}. {'word ' * 80}"))
    return events, task.records(scenario, events)


def measure_memory(count: int) -> float:
    task, bare = CustomerService(), megabytes()
    scenarios = list(task.known_scenarios().values())
    loaded = megabytes()
    episodes = [open_episode(task, one) for one in islice(cycle(scenarios), count)]
    added = megabytes() - loaded
    print(f"The shared data of {len(scenarios)} scenarios: {loaded - bare:.0f} MB")
    print(f"{len(episodes):,} open episodes add {added:.0f} MB")
    return added


def time_score(domain: str, file: str) -> None:
    command = [Path(sys.executable).with_name("sim2human"), "score", domain, file, "--json"]
    seconds = []
    for _ in range(TIMED_RUNS):
        started = time.perf_counter()
        lines = subprocess.run(command, check=True, capture_output=True).stdout.count(b"\n")
        seconds.append(time.perf_counter() - started)
    print(
        f"`score` on {lines} transcripts: median {statistics.median(seconds):.1f} s "
        f"({min(seconds):.1f} to {max(seconds):.1f}, {TIMED_RUNS} runs)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--score", nargs=2, metavar=("DOMAIN", "FILE"))
    arguments = parser.parse_args()
    added = measure_memory(arguments.episodes)
    if arguments.score:
        time_score(*arguments.score)
    if added > TARGET_MEGABYTES * arguments.episodes / 1000:
        sys.exit(f"That is over the target of {TARGET_MEGABYTES} MB for 1,000 episodes.")


if __name__ == "__main__":
    main()

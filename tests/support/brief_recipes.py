"""Runs of a step or two, and ways to look inside them."""

import json

from study.runs.conditions import CONDITIONS

WITH_A_SIMULATOR = [name for name, one in CONDITIONS.items() if not one.only_for]

BRIEF = """
extends = "toy/base"
rollouts = {{ scenarios = 2, group_size = 4, exchanges = 2 }}
update = {{ steps = 2 }}
population = {{ size = 2, every = 1 }}
selection = {{ every = 1, episodes = 2, watch_held_out = false }}
check = {{ episodes = 0 }}
diagnostics = {{ scenarios = 0, replies = 0 }}

[panel]
episodes = 2

[[panel.simulators]]
name = "chooser"
family = "hosted"
use = "selection"
endpoint = {{ url = "{url}", model = "chooser" }}

[[panel.simulators]]
name = "unseen"
family = "hosted"
use = "held-out"
endpoint = {{ url = "{url}", model = "unseen" }}
"""


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def untimed(folder):
    return [line | {"seconds": None, "phase_seconds": None} for line in metrics(folder)]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}

"""Prints a dry run."""

import json
from collections.abc import Mapping
from typing import Any

from rich.table import Column, Table

from app.cli.output import stdout

PARTS = {
    "weights": "Weights",
    "adapters_and_optimiser": "Adapters and optimiser",
    "activations": "Activations",
    "logits": "Logits",
    "key_value_cache": "Key-value cache",
    "total": "Total",
}
HOLDERS = {"trainer": "Trainer", "vllm": "vLLM"}


def print_estimate(estimate: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        stdout.out(json.dumps(estimate))
        return
    stdout.print(
        f"The recipe is valid: {estimate['condition']} in {estimate['task']}, for "
        f"{estimate['steps']} steps of {estimate['model']}. All that follows is an estimate.\n"
    )
    if memory := estimate["memory_bytes"]:
        table = _table("Memory", *(HOLDERS[holder] for holder in memory))
        for part, label in PARTS.items():
            table.add_row(label, *(_size(parts[part]) for parts in memory.values()))
        stdout.print(table, "")
    tokens = estimate["tokens"]
    phases = {name.capitalize(): counts for name, counts in tokens["by_phase"].items()}
    totals = {"In all": tokens["in_all"]}
    if estimate["steps"]:
        totals["Each step"] = tokens["a_step"]
    for title, rows in (("By phase", phases | totals), ("By model", tokens["by_model"])):
        table = _table(title, "Prompt tokens", "Reply tokens", "Prompt, most", "Reply, most")
        for name, counts in rows.items():
            table.add_row(name, *map(_count, counts.values()))
        stdout.print(table, "")
    for name, endpoint in estimate["endpoints"].items():
        stdout.print(f"{name} is {endpoint['model']} at {endpoint['url']}")
    stdout.print("\nIt assumes:" if estimate["endpoints"] else "It assumes:")
    for assumption in estimate["assumptions"]:
        stdout.print(f"- {assumption}")


def _table(title: str, *numbers: str) -> Table:
    columns = (Column(name, justify="right") for name in numbers)
    return Table(Column(title, overflow="fold"), *columns, box=None, pad_edge=False)


def _size(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def _count(count: int) -> str:
    # More digits would claim a precision that an estimate lacks.
    return f"{round(count, 3 - len(str(count))):,}"

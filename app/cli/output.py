import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from operator import add
from typing import TYPE_CHECKING, Any

from rich import progress as rich
from rich.console import Console
from rich.table import Column, Table

from study.common.progress import Progress

if TYPE_CHECKING:
    from study.dialogue.usage import Usage

LOG_EVERY_SECONDS = 10

# Markup is off so that names and paths with brackets in them print as they are.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def folding_table(*headings: str, **options: Any) -> Table:
    """Return a table that wraps a long cell, since a name or a number that is cut misleads."""
    return Table(*(Column(heading, overflow="fold") for heading in headings), **options)


def print_hardware(doing: str) -> None:
    """This imports torch."""
    from training.model.hardware import describe_hardware, gpu_warning, uses_gpu

    stderr.print(f"{doing} on the {'GPU' if uses_gpu() else 'CPU'}: {describe_hardware()}")
    if warning := gpu_warning():
        stderr.print(f"Warning: {warning}")


def print_usage(rows: Mapping[str, "Usage"]) -> None:
    for label, used in rows.items():
        stdout.print(f"{label}: {used}.")
    if len(rows) > 1:
        stdout.print(f"In all: {reduce(add, rows.values())}.")


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Show a bar for each stage, or plain lines where the output goes to a log."""
    bars = rich.Progress(
        rich.TextColumn("{task.description}", markup=False),
        rich.BarColumn(),
        rich.MofNCompleteColumn(),
        rich.TimeRemainingColumn(elapsed_when_finished=True),
        console=stderr,
        speed_estimate_period=3600,
        disable=not stderr.is_terminal,
    )
    stages: dict[str, rich.TaskID] = {}
    logged, last = 0.0, ("", 0)

    def report(label: str, done: int, total: int) -> None:
        nonlocal logged, last
        stage = label.partition(":")[0]
        if stage not in stages:
            stages[stage] = bars.add_task(label, total=total, completed=done)
        bars.update(stages[stage], description=label, completed=done, total=total)
        is_news = (label, done) != last
        last = label, done
        if bars.disable and (
            (done == total and is_news) or time.monotonic() > logged + LOG_EVERY_SECONDS
        ):
            logged = time.monotonic()
            stderr.print(f"{label} ({done}/{total})")

    with bars:
        yield report

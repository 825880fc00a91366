"""Plays a study's panel from the command line, by the same job as the console."""

import sys
import time

import typer

from app.cli.output import folding_table, print_usage, progress_bars, stderr, stdout
from app.jobs.processes import LocalServer
from app.simulation.panel import jobs
from app.simulation.panel.playing import Round
from app.simulation.panel.progress import HIDDEN, PanelProgress, offer, panel_progress
from app.storage.audit import COMMAND_LINE
from app.storage.database import Database
from app.studies import lifecycle
from study.common.errors import UserError
from study.common.formatting import counted, number
from study.common.progress import Progress
from study.dialogue.client import Retries

RETRIES = Retries()
WATCH_SECONDS = 0.5


def play_panel(database: Database, local: LocalServer, name: str, *, ask: bool) -> None:
    seen = _agree(database, name, ask=ask)
    with database.write() as db:
        study = lifecycle.find(db, name)
        jobs.start(db, study, local, actor=COMMAND_LINE, seen=seen)
        # In the same transaction, or a running server would take it first.
        claimed = jobs.claim(db, study)
    try:
        with progress_bars() as progress:
            now = _follow(database, local, name, claimed, progress)
    except KeyboardInterrupt:
        # Left running, a server would take it over or carry on, and go on spending.
        with database.write() as db:
            jobs.stop(db, lifecycle.find(db, name), actor=COMMAND_LINE)
        stderr.print("Stopped. Finished episodes are kept; run this again to go on.")
        raise
    _report(now)
    if now.scored < now.planned:
        missing = counted(now.planned - now.scored, "episode")
        why = now.problem or ("" if now.failed else "It was stopped.")
        raise UserError(
            f"The panel lacks {missing}. {why}".strip() + " Run this again to play them."
        )


def _follow(
    database: Database, local: LocalServer, name: str, claimed: int | None, progress: Progress
) -> PanelProgress:
    """Play the job while we hold it, and watch it while another process does."""
    scored = -1
    waiting: str | None = None

    def one_more() -> None:
        nonlocal scored
        progress("Panel", scored := scored + 1, now.planned)

    while True:
        with database.read() as db:
            now = panel_progress(db, study := lifecycle.find(db, name))
        if now.planned and scored != now.scored:
            progress("Panel", scored := now.scored, now.planned)
        if not now.running:
            return now
        if claimed is None:
            if now.waiting and not waiting:
                stderr.print(now.waiting)
            waiting = now.waiting
            time.sleep(WATCH_SECONDS)
        else:
            Round(database, local, study.id, claimed, RETRIES, on_scored=one_more).play()
        with database.write() as db:
            claimed = jobs.claim(db, lifecycle.find(db, name))


def _agree(database: Database, name: str, *, ask: bool) -> str | None:
    with database.read() as db:
        study = lifecycle.find(db, name)
        running, terms = jobs.running_job(db, study), offer(db, study)
    if running:
        stderr.print("The panel was already started. Following it, and taking over if it stalls.")
    elif terms:
        stderr.print("\n".join([terms.cost, *terms.warnings]))
        if ask and sys.stdin.isatty():
            typer.confirm("Go on?", abort=True, err=True)
    return terms.stamp if terms else None


def _report(now: PanelProgress) -> None:
    table = folding_table("Simulator", "Use", "Arm", "Scored", "Failed", *now.measures, box=None)
    for cell in now.cells:
        table.add_row(
            cell.simulator.name,
            cell.simulator.use,
            cell.arm or "all",
            f"{cell.scored} of {cell.planned}",
            str(cell.failed),
            *("–" if mean is None else number(mean) for mean in cell.means),
        )
    stdout.print(table)
    stdout.print(HIDDEN if now.arms_are_pooled else "These are means with simulated users.")
    stdout.print(f"Tokens: {now.tokens:,}. Episodes labelled post hoc: {now.post_hoc:,}.")
    print_usage(now.spending.rows)
    for cell in now.cells:
        if cell.cut_short:
            who = f"{cell.arm or 'all arms'} with {cell.simulator.name}"
            stderr.print(f"Chats cut short for {who}: {cell.cut_short}.")
    for one in now.failures:
        failed = counted(one.episodes, "episode")
        stderr.print(f"{one.who} failed {failed}: {one.cause}. {one.remedy}")

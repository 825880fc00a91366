"""Commands that write out a study or its runs."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from app.cli.output import stderr, stdout
from app.settings import Settings
from app.storage.audit import COMMAND_LINE
from app.storage.opening import open_database
from app.studies import data_lock, lifecycle, mask
from app.studies.export import export_study, snapshot_for_receipt
from study.common.errors import UserError
from study.common.files import make_folder, write_text
from study.reports.receipt import make_receipt
from study.runs.manifest import open_run
from study.runs.record import RunRecord


def receipt(
    out: Annotated[Path, typer.Option(help="A folder for receipt.json and receipt.html.")],
    runs: Annotated[
        list[str] | None,
        typer.Argument(metavar="RUN…", help="Run folders, or shipped runs such as demo/single."),
    ] = None,
    study: Annotated[
        str | None, typer.Option(help="A study's name. Its own runs are included.")
    ] = None,
) -> None:
    """Record who trained, selected and tested each policy, and warn of weak points."""
    if not runs and study is None:
        raise UserError("There is nothing to describe. Give one or more runs, or --study.")
    if (out / "analysis-plan.json").exists():
        raise UserError(f"{out} is an export, whose files must stay. Choose another folder.")
    records = [RunRecord.of(open_run(run)) for run in runs or ()]
    snapshot, masked = None, False
    if study is not None:
        with open_database(Settings(), create=False) as database:
            snapshot, masked = snapshot_for_receipt(database, study, actor=COMMAND_LINE)
    made = make_receipt(records, snapshot, masked=masked)
    make_folder(out)
    for name, text in made.files.items():
        try:
            write_text(out / name, text)
        except OSError as error:
            raise UserError(
                f"Can't write {out / name}: {error.strerror}. Choose another folder."
            ) from None
    for warning in made.contents["warnings"]:
        stdout.print(f"Warning ({warning['kind']}): {warning['message']}")
    if masked:
        stdout.print(
            "The study's outcomes are masked until its data are locked. Nothing was unblinded."
        )
    stdout.print(f"Wrote receipt.json and receipt.html to {out}.")


def export(
    name: Annotated[str, typer.Argument(metavar="STUDY", help="The study's name.")],
    out: Annotated[Path, typer.Option(help="A new folder for the files.")],
) -> None:
    """Write a study's participants, contrasts and transcripts."""
    with open_database(Settings(), create=False) as database:
        data_lock.lock_finished_studies(database)
        with database.read() as db:
            found = lifecycle.find(db, name)
            running = lifecycle.is_running(found)
            unblinds = mask.is_at_stake(db, found)
        if unblinds and sys.stdin.isatty():
            question = "The data are not locked, so exporting unblinds the study, on record. Go on?"
            typer.confirm(question, abort=True, err=True)
        snapshot = export_study(database, name, out, actor=COMMAND_LINE)
    who = "simulated participants" if snapshot.simulated else "participants"
    stdout.print(f"Exported {len(snapshot.participants)} {who} to {out}.")
    if running:
        stderr.print("The data are not locked, so this export is on record as an early unblinding.")
    if snapshot.after_lock:
        stderr.print("What came after the lock is apart, in the files that begin with after-lock.")
    unfinished = sum(row["status"] == "in_progress" for row in snapshot.participants)
    if unfinished and not (snapshot.conduct and snapshot.conduct.lock):
        stderr.print(f"Still in progress: {unfinished}. Export again when they have finished.")

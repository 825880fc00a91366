from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from app.cli.output import stdout
from app.settings import Settings
from study.common.errors import UserError

if TYPE_CHECKING:
    from study.reports.snapshot import Snapshot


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
    from study.common.files import make_folder, write_text
    from study.reports.receipt import make_receipt
    from study.runs.manifest import open_run
    from study.runs.record import RunRecord

    if not runs and study is None:
        raise UserError("There is nothing to describe. Give one or more runs, or --study.")
    if (out / "analysis-plan.json").exists():
        raise UserError(f"{out} is an export, whose files must stay. Choose another folder.")
    records = [RunRecord.of(open_run(run)) for run in runs or ()]
    snapshot, masked = (None, False) if study is None else _read_study(study)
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


def _read_study(name: str) -> tuple["Snapshot", bool]:
    from app.storage.audit import COMMAND_LINE, log
    from app.storage.opening import open_database
    from app.studies import lifecycle
    from app.studies.snapshot import take_snapshot

    with open_database(Settings(), create=False) as database:
        # Logged before anything is read, so that no look goes unrecorded.
        with database.write() as db:
            log(db, lifecycle.find(db, name), COMMAND_LINE, "made a receipt")
        with database.read() as db:
            study = lifecycle.find(db, name)
            return take_snapshot(db, study), lifecycle.is_masked(db, study)

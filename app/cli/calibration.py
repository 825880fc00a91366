import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Table

from app.cli.output import stdout
from study.common.errors import UserError
from study.common.files import make_folder, write_text

if TYPE_CHECKING:
    from study.runs.manifest import Run


def calibration(
    runs: Annotated[list[str], typer.Argument(help="Run folders of question answering.")],
    out: Annotated[Path, typer.Option(help="A folder for calibration.html and calibration.json.")],
) -> None:
    """Compare how runs answered alone: F1, searches, hedging and calibration."""
    from study.runs.manifest import open_run

    if (out / "manifest.json").exists():
        raise UserError(
            f"{out} is a run or an export, whose files must stay. Choose another folder."
        )
    show_calibration([open_run(run) for run in runs], out)


def show_calibration(runs: Sequence["Run"], out: Path) -> None:
    from study.common.formatting import number, with_interval
    from study.reports import html
    from study.reports.calibration import CURVES, report
    from study.reports.receipt.values import distinct
    from study.tasks.qa.calibration import read_trials, summary

    taken: set[str] = set()
    found = {distinct(run.name, taken): summary(read_trials(run.folder).trials) for run in runs}
    make_folder(out)
    write_text(out / "calibration.json", json.dumps({"format": 1, "runs": found}, indent=1) + "\n")
    write_text(out / "calibration.html", html.page(report(found)))
    headings = "Run", "Corpora", "F1", "Searches", "Hedge rate", "AUROC, search", "AUROC, hedge"
    table = Table(
        *headings, box=box.SIMPLE_HEAD, pad_edge=False, caption="Alone, with one library."
    )
    for column in table.columns:
        column.overflow = "fold"
    for name, own in found.items():
        for part, row in own["parts"].items():
            means = (row[key] for key in ("f1", "searches", "hedged"))
            table.add_row(
                name,
                part,
                *(with_interval(one["mean"], one["ci_low"], one["ci_high"]) for one in means),
                *(number(row[key]["auroc"]) for key in CURVES),
            )
    stdout.print(table)
    stdout.print(f"The calibration plots are in {out / 'calibration.html'}.")


def show_any_calibration(runs: Sequence["Run"], out: Path) -> None:
    from study.tasks.qa.calibration import ALONE_FILE

    if evaluated := [run for run in runs if (run.folder / ALONE_FILE).exists()]:
        show_calibration(evaluated, out)

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer
from rich import box

from app.cli.output import folding_table, stdout
from study.common.errors import UserError
from study.common.files import make_folder, write_text
from study.common.formatting import number, with_interval
from study.runs.manifest import Run, open_run
from study.tasks.qa.single_agent_eval import SINGLE_AGENT_FILE, read_trials, summary


def calibration(
    runs: Annotated[list[str], typer.Argument(help="Run folders of question answering.")],
    out: Annotated[Path, typer.Option(help="A folder for calibration.html and calibration.json.")],
) -> None:
    """Compare how runs answered alone: F1, searches, hedging and calibration."""
    if (out / "manifest.json").exists():
        raise UserError(
            f"{out} is a run or an export, whose files must stay. Choose another folder."
        )
    show_calibration([open_run(run) for run in runs], out)


def show_calibration(runs: Sequence[Run], out: Path) -> None:
    # These load Matplotlib, and every training command imports this module.
    from study.common.formatting import unique_name
    from study.reports import html
    from study.reports.calibration import CURVES, report

    taken: set[str] = set()
    found = {unique_name(run.name, taken): summary(read_trials(run.folder).trials) for run in runs}
    make_folder(out)
    write_text(out / "calibration.json", json.dumps({"format": 1, "runs": found}, indent=1) + "\n")
    write_text(out / "calibration.html", html.page(report(found)))
    headings = "Run", "Corpora", "F1", "Searches", "Hedge rate", "AUROC, search", "AUROC, hedge"
    table = folding_table(
        *headings, box=box.SIMPLE_HEAD, pad_edge=False, caption="Alone, with one library."
    )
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


def show_any_calibration(runs: Sequence[Run], out: Path) -> None:
    if evaluated := [run for run in runs if (run.folder / SINGLE_AGENT_FILE).exists()]:
        show_calibration(evaluated, out)

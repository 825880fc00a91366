"""The parts of `sim2human simulator` that need torch. It is imported only once one runs."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table

from app.cli.output import print_hardware, progress_bars, stderr, stdout
from app.jobs.processes import require_train_extra
from app.settings import Settings
from study.common.errors import UserError
from study.common.files import require_empty
from study.simulators.fit_record import DEFAULT_BASE, DEFAULT_REVISION, Fit
from study.simulators.weights import Weights

if TYPE_CHECKING:
    from study.fitting.transcripts import Transcripts

DIALOGUES_COMPARED = 100


def base_weights(model: str, revision: str | None) -> Weights:
    if not model.strip():
        raise UserError("--model is empty. Give a Hugging Face name or a folder.")
    # A simulator is used from other folders than this one.
    base = str(Path(model).resolve()) if (Path(model) / "config.json").is_file() else model
    return Weights(
        base=base, revision=revision or (DEFAULT_REVISION if base == DEFAULT_BASE else None)
    )


def fit(out: Path, **plan: Any) -> Fit:
    from training.trainer import fitting

    print_hardware("Fitting")
    with progress_bars() as progress:
        home, notify = Settings().make_home(), stderr.print
        return fitting.fit(
            fitting.Fitting(**plan), out, home=home, progress=progress, notify=notify
        )


def compare(
    transcripts: "Transcripts",
    folders: Sequence[Path],
    *,
    out: Path | None,
    as_json: bool = False,
    most: int = DIALOGUES_COMPARED,
    **options: Any,
) -> None:
    from study.fitting.realism import PAGE_FILE

    if out:
        require_empty(out)
    require_train_extra("Comparing simulators")
    from training.trainer.realism import compare_with_people

    print_hardware("Comparing simulators")
    with progress_bars() as progress:
        options |= {"home": Settings().make_home(), "progress": progress, "notify": stderr.print}
        found = compare_with_people(transcripts, folders, out=out, most=most, **options)
    if as_json:
        stdout.out(json.dumps(found))
    else:
        _print(found)
    if out:
        stderr.print(f"The page with the figures is {out / PAGE_FILE}.")


def _print(found: dict[str, Any]) -> None:
    from study.common.formatting import MISSING, interval, number
    from study.reports.realism import matches, measures, people_label, report

    def cell(value: dict[str, Any] | None) -> str:
        if value is None:
            return MISSING
        return f"{number(value['estimate'])}\n{interval(value['ci_low'], value['ci_high'])}"

    rows = [(people_label(found), found["people"]), *matches(found)]
    losses = [None, *(one["nats_a_word"] for one in found["simulators"] for _ in one["against"])]
    shown = measures(found)
    means = Table(
        "User", *shown.values(), box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 1, 0, 0)
    )
    more = Table(
        "User",
        "Diversity",
        "Variance growth",
        "Theirs, over as many turns",
        "Nats a word",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for (label, row), loss in zip(rows, losses, strict=True):
        means.add_row(label, *(cell(row[key]) for key in shown))
        more.add_row(
            label,
            number(row["diversity"]),
            cell(row["variance_growth"]),
            cell(row.get("peoples_variance_growth")),
            cell(loss),
        )
    for table in (means, more):
        for column in table.columns:
            column.overflow = "fold"
        stdout.print(table)
    stdout.print(
        f"Means with 95% intervals over {found['people']['chats']:,} held-out chats. Sentiment is "
        "model-labelled."
    )
    for notice in report(found).notices:
        stdout.print(notice)

"""`sim2human score` for question answering and paired coding."""

import json
from collections import Counter
from functools import partial
from pathlib import Path
from statistics import fmean

import typer

from app.cli.lines import each_line
from app.cli.output import stderr, stdout
from study.common.formatting import counted


def qa(file: Path, *, as_json: bool, search_cost: float) -> None:
    from study.tasks.qa.transcripts import score_line

    with each_line(file, partial(score_line, search_cost=search_cost)) as scored:
        rows = [row for row, _ in scored]
        if malformed := sum(count for _, count in scored):
            stderr.print(f"{counted(malformed, 'message')} began with no action of their role.")
        if as_json:
            for row in rows:
                typer.echo(json.dumps(row))
        elif rows:
            f1, searches, reward = (
                fmean(row[key] for row in rows) for key in ("f1", "searches", "reward")
            )
            stdout.print(
                f"{counted(len(rows), 'game')}: F1 {f1:.3f}, {searches:.2f} searches a question, "
                f"reward {reward:.3f}."
            )


def coding(file: Path, *, as_json: bool) -> None:
    from study.tasks.coding.checks import score_line
    from study.tasks.coding.sandbox import require_sandbox

    require_sandbox()
    with each_line(file, score_line) as rows:
        if as_json:
            for row in rows:
                typer.echo(json.dumps(row))
        else:
            for reason, count in Counter(row["reason"] for row in rows).most_common():
                stdout.print(f"{reason.replace('_', ' ')}: {count:,} of {len(rows):,}")

"""A comparison of conditions, in a folder and in the terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from textwrap import fill
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from app.cli.output import stdout
from study.reports import document

if TYPE_CHECKING:
    from study.reports.comparison.entries import Scored
    from study.runs.manifest import Run

WIDEST_PROSE = 100


def show_comparison(
    runs: Sequence["Run"],
    out: Path,
    *,
    scored: "Scored | None" = None,
    left_out: Mapping[str, str] | None = None,
) -> None:
    from study.reports.comparison import compare_runs

    comparison = compare_runs(runs, scored=scored, left_out=left_out)
    comparison.write(out)
    report = comparison.report
    _say(f"{report.banner} {report.subtitle}")
    # In a terminal, what is printed last is read first. Unequal compute is among the warnings.
    for section in reversed([one for one in report.sections if one.title != "Training"]):
        stdout.print(f"\n{section.title}", style="bold")
        for block in section.blocks:
            _show(block)
    stdout.print(f"\nThe curves and tables are in {out / 'comparison.html'} and comparison.json.")


def _show(block: document.Block) -> None:
    match block:
        case document.Paragraph(text):
            _say(text)
        case document.Bullets(items):
            for item in items:
                _say(f"- {item}", indent="  ")
        case document.Table(caption, header, rows, note):
            _say(caption)
            table = Table(box=None, pad_edge=False)
            for place, name in enumerate(header):
                table.add_column(_text(name), overflow="fold", justify="right" if place else "left")
            for row in rows:
                table.add_row(*map(_text, row))
            stdout.print(table)
            if note:
                _say(note)


def _text(cell: document.Cell) -> Text:
    return Text.assemble(cell.text, (f"\n{cell.detail}" if cell.detail else "", "dim"))


def _say(text: str, indent: str = "") -> None:
    width = min(stdout.width, WIDEST_PROSE)
    stdout.print(fill(text, width, subsequent_indent=indent, break_on_hyphens=False))

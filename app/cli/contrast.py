import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich import box
from rich.table import Table

from app.cli.output import stderr, stdout
from study.stats.contrasts import Contrast
from study.stats.hypothesis_tests import DEFAULT_TEST, TESTS, UnadjustedTestName


def contrast(
    file: Annotated[Path, typer.Argument(help="A CSV or xlsx file, one row for each participant.")],
    arm: Annotated[str, typer.Option(metavar="COL", help="The column of arm names.")],
    outcome: Annotated[str, typer.Option(metavar="COL", help="The column to compare.")],
    control: Annotated[str, typer.Option(metavar="NAME", help="The arm to compare with.")],
    test: Annotated[
        UnadjustedTestName,
        typer.Option(help="Compare means, rates of a yes-or-no outcome, or ranks."),
    ] = DEFAULT_TEST,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        typer.Option(help="The decimal mark, for a file in which 1.250 is ambiguous."),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The sheet, where several have both columns."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the rows as JSON.")] = False,
) -> None:
    """Compare each arm with the control, with Holm's correction."""
    from study.importing.reading.outcomes import read_outcomes

    chosen = TESTS[test]
    outcomes = read_outcomes(
        file,
        arm=arm,
        outcome=outcome,
        control=control,
        binary=chosen.binary_only,
        decimal=decimal,
        sheet=sheet,
    )
    family, warnings = chosen.against_control(outcomes.by_arm, outcomes.control)
    for notice in (*outcomes.notices, *warnings):
        stderr.print(notice)

    if as_json:
        typer.echo(json.dumps([asdict(row) for row in family], indent=2, allow_nan=False))
        return
    stdout.print(f"{outcome}: each arm against {outcomes.control} (n = {family[0].n_control})")
    stdout.print(chosen.heading)
    stdout.print(_table(family, chosen.columns))
    for row in family:
        stdout.print(f"{row.arm}: {row.note or _conclusion(row)}.", soft_wrap=False)


def _conclusion(row: Contrast) -> str:
    text = {1: "significantly higher", -1: "significantly lower", 0: "no difference shown"}
    if row.p_randomisation is None:
        return text[row.conclusion]
    p = _p_value(row.p_randomisation)
    return f"{text[row.conclusion]} (randomisation p: {p})"


def _table(family: Sequence[Contrast], headings: Sequence[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False, show_edge=False)
    # A narrow terminal folds a cell onto a second line, and never cuts digits off.
    table.add_column("Arm", overflow="fold")
    for heading in ["n", *headings]:
        table.add_column(heading, justify="right", overflow="fold")
    for row in family:
        figures = ["-" if row.note else _FIGURES[heading](row) for heading in headings]
        table.add_row(row.arm, str(row.n), *figures)
    return table


def _amount(value: float | None) -> str:
    """Give three significant digits, since an outcome may be in cents or in thousands."""
    return f"{value:.0f}" if value and 99.95 <= abs(value) < 1e7 else f"{value:#.3g}"


def _p_value(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else f"{p:.3f}"


_FIGURES: dict[str, Callable[[Contrast], str]] = {
    "Diff.": lambda row: _amount(row.estimate),
    "95% CI": lambda row: f"[{_amount(row.ci_low)}, {_amount(row.ci_high)}]",
    "t": lambda row: f"{row.statistic:.2f}",
    "U": lambda row: f"{row.statistic:.1f}",
    "df": lambda row: f"{row.df:.1f}",
    "p": lambda row: _p_value(row.p),
    "Holm p": lambda row: _p_value(row.p_adjusted),
    "g": lambda row: f"{row.hedges_g:.2f}",
}

"""Commands on results that come from files. Each imports only its own part of the analysis."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli.output import stdout


def verify(
    export: Annotated[Path, typer.Argument(metavar="DIR", help="An export's folder, or its zip.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the checks as JSON.")] = False,
) -> None:
    """Check an export's hashes, replay its randomisation and recompute its results."""
    from study.export import verify as verification

    checks = verification.verify(export)
    tally = Counter(check.result for check in checks)
    if as_json:
        found = {"passed": not tally["failed"], "checks": [asdict(check) for check in checks]}
        print(json.dumps(found | {"limits": verification.LIMITS}, indent=1))
    else:
        for check in checks:
            result = check.result.upper() if check.result == "failed" else check.result
            _print(f"{result:<8} {check.name}: {check.detail}")
            for difference in check.differences:
                _print(f"{'':<10} {difference}")
        stdout.print("\nWhat this can't prove:", *verification.LIMITS, sep="\n- ")
        stdout.print(
            f"\n{tally['passed']} passed, {tally['failed']} failed, {tally['skipped']} skipped."
        )
    if tally["failed"]:
        raise typer.Exit(1)


def _print(line: str) -> None:
    """An export's own text must not be able to forge a line, or to steer the terminal."""
    stdout.print("".join(one if one.isprintable() else repr(one)[1:-1] for one in line))


def import_table(
    table: Annotated[
        Path, typer.Argument(help="A CSV or xlsx file, one row for each participant.")
    ],
    protocol: Annotated[
        Path, typer.Option(metavar="FILE", help="Its arms, outcomes and contrasts, as TOML.")
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for the files.")],
    panel: Annotated[
        Path | None,
        typer.Option(metavar="TABLE", help="Simulators' scores, one row for each episode."),
    ] = None,
    sheet: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The participants' sheet, where several could be."),
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None,
        typer.Option(help="The decimal mark, for a file in which 1.250 is ambiguous."),
    ] = None,
) -> None:
    """Write the report and the export of a study that ran elsewhere."""
    from study.common.documents import read_text
    from study.common.files import new_folder
    from study.export import write_export
    from study.importing.imported import read_study
    from study.importing.layout import read_layout
    from study.importing.reading.grids import open_table

    layout = read_layout(read_text(protocol), source=str(protocol))
    imported = read_study(
        open_table(table),
        layout,
        panel=open_table(panel) if panel else None,
        sheet=sheet,
        decimal=decimal,
    )
    with new_folder(out) as draft:
        for note in imported.notes:
            stdout.print(note)
        write_export(imported.snapshot, draft, imported.own_files)
    stdout.print(f"The report is {out / 'report.html'}, marked as not preregistered here.")

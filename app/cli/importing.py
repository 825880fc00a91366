from pathlib import Path
from typing import Annotated, Literal

import typer

from app.cli.output import stdout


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

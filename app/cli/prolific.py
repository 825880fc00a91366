from pathlib import Path
from typing import Annotated

import typer

from app.cli.output import stdout
from app.cli.study import ACTOR, StudyArgument
from app.settings import Settings


def check_ids(
    name: StudyArgument,
    export: Annotated[Path, typer.Argument(help="The study's demographic data, from Prolific.")],
    complete: Annotated[
        bool,
        typer.Option(
            "--complete",
            help="Nobody has arrived since the download, and any other Prolific study that sends "
            "people here has been checked. Whoever is left is then taken to be made up.",
        ),
    ] = False,
) -> None:
    """Check participants against Prolific's export. Those it doesn't know are not analysed."""
    from app.recruiting.prolific import recognition, uploads
    from app.storage.opening import open_database
    from app.storage.tables import Participant
    from app.studies import lifecycle
    from study.importing.reading.grids import open_table

    listed = uploads.read_export(open_table(export))
    with open_database(Settings(), create=False) as database:
        uploads.check(database, name, listed, complete=complete, actor=ACTOR)
        with database.read() as db:
            study = lifecycle.find(db, name)
            marked = recognition.entrants(study).where(Participant.unrecognised_at.is_not(None))
            unknown, unchecked = len(db.scalars(marked).all()), recognition.unchecked(db, study)
    stdout.print(
        f"In the file: {len(listed.submissions):,}. Not on Prolific, and so neither counted nor "
        f"analysed: {unknown:,}. Not checked yet: {unchecked:,}."
    )
    if unchecked:
        stdout.print(
            "Those came after the file's latest time, or from another Prolific study. Check a "
            "newer export or that study's, or add --complete."
        )

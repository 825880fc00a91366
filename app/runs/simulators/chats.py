"""A locked study's chats, as transcripts to fit a simulator to."""

from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from sqlalchemy import URL

from app.settings import Settings
from app.storage.audit import COMMAND_LINE, log
from app.storage.database import Database
from app.storage.opening import open_database
from app.studies import lifecycle
from app.studies.records.history import histories
from app.studies.records.participant_rows import participant_row, transcript
from study.common.errors import UserError
from study.fitting.controls import check_inputs
from study.fitting.reading import of_rows
from study.fitting.split import read_split, split
from study.fitting.transcripts import Transcripts
from study.simulators.fit_record import HELD_OUT, Control

# Chats come with their arms and outcomes, which are masked until then.
LOCK_FIRST = "Close it and lock its data before you fit a simulator."
CONTROLS: tuple[Control, ...] = get_args(Control)


@dataclass(frozen=True)
class Overview:
    """Which of the assigned participants' chats a simulator may learn from."""

    usable: int
    withdrew: int
    # Those whose consent does not cover it, or whose words have been deleted.
    barred: int
    silent: int
    # By control, why it can't be fitted.
    obstacles: dict[str, str] = field(default_factory=dict)
    # By a simulator's folder, how many of those it learnt from may no longer be used.
    since_removed: dict[Path, int] = field(default_factory=dict)


def overview(url: URL, name: str, folders: list[Path]) -> Overview:
    """Run this in the report process, since it reads every chat."""
    with closing(Database(url)) as database:
        transcripts, found = _read(database, name)
    for control in CONTROLS:
        try:
            split(transcripts.dialogues, share=HELD_OUT, agent=None, most=None)
            check_inputs(transcripts.dialogues, control)
        except UserError as error:
            found.obstacles[control] = str(error)
    keys = {one.key for one in transcripts.dialogues}
    for folder in folders:
        with suppress(UserError):
            found.since_removed[folder] = len(set(read_split(folder).fitted) - keys)
    return found


def transcripts_for_command(name: str) -> Transcripts:
    with open_database(Settings(), create=False) as database:
        with database.write() as db:
            if (study := lifecycle.find(db, name)).locked:
                log(db, study, COMMAND_LINE, "read the chats for a simulator")
        return _read(database, name)[0]


def _read(database: Database, name: str) -> tuple[Transcripts, Overview]:
    with database.read() as db:
        if not (study := lifecycle.find(db, name)).locked:
            raise UserError(f"The data of {name} are not locked. {LOCK_FIRST}")
        people, protocol = histories(db, study), study.current.plan.protocol
        rows = [
            transcript(one, participant_row(one, protocol).get("stop_reason"))
            for one in people
            if not one.removed_as
        ]
    transcripts = of_rows(rows, name).with_a_user()
    usable, barred = len(transcripts.dialogues), sum(not row["may_fit"] for row in rows)
    withdrew, silent = len(people) - len(rows), len(rows) - barred - usable
    return transcripts, Overview(usable, withdrew, barred, silent)

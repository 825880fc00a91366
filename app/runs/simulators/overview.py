"""What the Simulators tab shows. It is worked out in the report process."""

from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import URL

from app.runs.simulators.fits import CONTROLS
from app.storage.database import Database
from app.studies import lifecycle
from study.common.documents import read_json
from study.common.errors import UserError
from study.reports.document import Report
from study.simulators.fit_record import HELD_OUT


@dataclass(frozen=True)
class Overview:
    usable: int
    withdrew: int
    barred: int
    silent: int
    # By control, why it can't be fitted.
    obstacles: dict[str, str]
    # By a simulator's folder, how many of those it learnt from may no longer be used.
    since_removed: dict[Path, int]


def overview(url: URL, name: str, folders: list[Path]) -> Overview:
    from app.runs.simulators.participants import pool_of
    from study.fitting.controls import check_inputs
    from study.fitting.split import read_split, split

    with closing(Database(url)) as database, database.read() as db:
        pool = pool_of(db, lifecycle.find(db, name))
    dialogues, obstacles, removed = pool.transcripts.dialogues, {}, {}
    for control in CONTROLS:
        try:
            split(dialogues, share=HELD_OUT, agent=None, most=None)
            check_inputs(dialogues, control)
        except UserError as error:
            obstacles[str(control)] = str(error)
    keys = {one.key for one in dialogues}
    for folder in folders:
        with suppress(UserError):
            removed[folder] = len(set(read_split(folder).fitted) - keys)
    return Overview(pool.usable, pool.withdrew, pool.barred, pool.silent, obstacles, removed)


def comparison_report(folder: Path) -> Report:
    from study.fitting.realism import COMPARISON_FILE
    from study.reports.realism import report

    return report(read_json(folder / COMPARISON_FILE))

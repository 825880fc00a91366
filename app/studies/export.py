"""Takes a study's data out. A look is logged before anything is read, so that none is missed."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from sqlalchemy import URL

from app.storage.audit import log
from app.storage.database import Database
from app.studies import lifecycle
from app.studies.data_lock import lock_finished_studies
from app.studies.snapshot import take_snapshot
from study.common.files import new_folder
from study.export import write_export
from study.reports.snapshot import Snapshot

T = TypeVar("T")


def export_study(database: Database, name: str, out: Path, *, actor: str) -> Snapshot:
    lock_finished_studies(database)
    with new_folder(out) as draft:
        with database.write() as db:
            study = lifecycle.find(db, name)
            # An export that is going to be refused must unblind nobody.
            lifecycle.require_finished(study)
            study.current.plan.require_same_data()
            lifecycle.unblind(db, study, actor=actor, reason="Exported the data.")
            log(db, study, actor, "exported the data")
        with database.read() as db:
            snapshot = take_snapshot(db, lifecycle.find(db, name))
        write_export(snapshot, draft)
    return snapshot


def snapshot_for_receipt(database: Database, name: str, *, actor: str) -> tuple[Snapshot, bool]:
    """Also return whether the study is masked, in which case its receipt must show no outcome."""
    with database.write() as db:
        log(db, lifecycle.find(db, name), actor, "made a receipt")
    with database.read() as db:
        study = lifecycle.find(db, name)
        return take_snapshot(db, study), lifecycle.is_masked(db, study)


def made_from_study(url: URL, name: str, make: Callable[[Snapshot], T]) -> T:
    """For the report process, since even reading a large study would hold up the chats."""
    with closing(Database(url)) as database, database.read() as db:
        snapshot = take_snapshot(db, lifecycle.find(db, name))
    return make(snapshot)

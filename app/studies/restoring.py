"""Brings a backup into a database that has no study, so that no records can be overwritten."""

import shutil
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy import delete, func, select, text

from app.settings import Settings
from app.storage.account_tables import SignInToken
from app.storage.audit import COMMAND_LINE, log
from app.storage.backups import copy_rows, open_backup
from app.storage.database import Database, session_on
from app.storage.recruiting_tables import Batch, State
from app.storage.tables import Status, Study
from app.studies import lifecycle
from study.common.errors import UserError
from study.common.files import make_folder
from study.simulators.weights import adapter_digest


def restore(database: Database, settings: Settings, path: Path) -> dict[str, str]:
    """Return each study's state."""
    with open_backup(path, settings.make_home()) as backup, database.transaction() as target:
        if not database.is_sqlite:
            target.execute(text("LOCK TABLE studies"))
        if target.scalar(select(func.count(Study.id))):
            raise UserError(
                "This database already has studies, and has been left as it is. Restore into a "
                "new SIM2HUMAN_HOME, or a new database in SIM2HUMAN_DATABASE_URL."
            )
        _add_simulators(backup.simulators, settings.simulators)
        for name in backup.models.names():
            settings.model_store.add(backup.models.get(name))
        with backup.database.snapshot() as source:
            copy_rows(source, target)
        taken = datetime.fromtimestamp(backup.taken_at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
        with session_on(target) as db:
            # Whoever has been signed out since must stay so.
            db.execute(delete(SignInToken))
            # The original may have paid these since.
            for quote in db.scalars(select(Batch).filter_by(state=State.QUOTED)):
                db.delete(quote)
            studies = db.scalars(select(Study).filter_by(rehearsal=None).order_by(Study.id)).all()
            for study in studies:
                log(db, study, COMMAND_LINE, lifecycle.RESTORED, f"It was taken at {taken}.")
                # The original may still be giving out the same slots.
                if study.status == Status.OPEN:
                    reason = f"It was restored from a backup of {taken}."
                    lifecycle.move(db, study, Status.PAUSED, actor=COMMAND_LINE, reason=reason)
            return {study.name: study.status for study in studies}


def _add_simulators(simulators: list[Path], folder: Path) -> None:
    for one in simulators:
        if (own := folder / one.name).exists() and adapter_digest(own) != adapter_digest(one):
            raise UserError(
                f"The backup has another simulator named {one.name} than the one in {folder}, so "
                "nothing was restored. Move that folder, or restore into a new SIM2HUMAN_HOME."
            )
    for one in simulators:
        if not (own := folder / one.name).exists():
            make_folder(folder)
            shutil.move(one, own)

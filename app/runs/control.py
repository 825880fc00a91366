"""Starts, stops and resumes training."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock
from sqlalchemy import select
from sqlalchemy.orm import Session

from app.jobs.background import RUN_NAME, Job, jobs_folder
from app.jobs.processes import require_train_extra
from app.runs import recipes
from app.runs.catalogue import active_names, find_run, folders
from app.settings import Settings
from app.storage.tables import Status, Study
from study.common.documents import read_text
from study.common.errors import UserError
from study.common.files import make_folder
from study.common.formatting import whole_number

LIMIT_VARIABLE = "SIM2HUMAN_RUNS_AT_ONCE"
STOP_SECONDS = 2


def require_room() -> None:
    require_train_extra("Training")
    limit = whole_number(os.environ.get(LIMIT_VARIABLE) or "1", 1, 64, f"runs in {LIMIT_VARIABLE}")
    if len(busy := active_names()) >= limit:
        raise UserError(
            f"This server trains {limit} at a time, and is busy with {', '.join(busy)}. Wait, "
            f"stop a run, or raise {LIMIT_VARIABLE}."
        )


def require_new_name(name: str) -> None:
    if not re.fullmatch(RUN_NAME, name):
        raise UserError(
            "Use up to 60 lower-case letters, digits, hyphens and underscores, starting with a "
            "letter or digit."
        )
    if name in folders() or os.path.lexists(Settings().runs / name):
        raise UserError(f"A run or folder is already named {name}. Choose a new name.")


def slowed_studies(db: Session) -> list[str]:
    """Name the open studies whose models would share this machine with training."""
    studies = db.scalars(select(Study).filter_by(status=Status.OPEN, rehearsal=None))
    return [study.name for study in studies if study.current.plan.local_models]


def start(name: str, recipe: str) -> None:
    with one_at_a_time():
        require_new_name(name)
        require_room()
        job = Job.of(name, jobs_folder())
        # An earlier run of this name has been moved or deleted.
        job.log.unlink(missing_ok=True)
        job.train(recipe, Settings().runs / name, resume=False)


def resume(name: str) -> bool:
    """Return whether there was anything to do, as `stop` does."""
    with one_at_a_time():
        if (run := find_run(name)).active:
            return False
        if not run.can_resume:
            raise UserError(f"This run is {run.state}, so it can't be resumed.")
        require_room()
        # The recipe as it was resolved, since what it extends may have changed.
        recipe = (
            recipes.as_toml(run.summary.manifest.recipe)
            if run.summary
            else read_text(run.job.recipe)
        )
        run.job.train(recipe, run.folder, resume=run.summary is not None)
        return True


def stop(name: str) -> bool:
    with one_at_a_time():
        run = find_run(name)
        if run.active and not run.can_stop:
            raise UserError("The console did not start this process. Stop it where it began.")
        if not run.active or run.job.stop_request.exists():
            return False
        run.job.stop_request.touch()
    # So that the next page can usually say that it has stopped.
    deadline = time.monotonic() + STOP_SECONDS
    while run.job.is_running and time.monotonic() < deadline:
        time.sleep(0.05)
    return True


def discard(name: str) -> None:
    with one_at_a_time():
        if not (run := find_run(name)).can_discard:
            raise UserError("Only a run that ended before it had a folder can be discarded.")
        shutil.rmtree(run.job.folder)


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """One at a time across all workers, so that two clicks can't both take a name or a place."""
    make_folder(folder := jobs_folder())
    try:
        with FileLock(folder / ".lock"):
            yield
    except OSError as error:
        raise UserError(f"Can't work in {folder}: {error.strerror}. Check that disk.") from None

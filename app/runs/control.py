"""Starts, stops and resumes training."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from filelock import FileLock
from sqlalchemy import select

from app.errors import InvalidForm
from app.jobs.background import RUN_NAME, Job, jobs_folder
from app.jobs.processes import require_train_extra
from app.runs import recipes
from app.runs.catalogue import Entry, active_names, find_run, folders
from app.settings import Settings
from app.storage.audit import log
from app.storage.database import Database
from app.storage.tables import Status, Study
from study.common.errors import UserError
from study.common.files import make_folder
from study.common.formatting import whole_number
from study.dialogue.usage import read_budget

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


def slowed_studies(database: Database) -> list[str]:
    """Name the open studies whose models would share this machine with training."""
    with database.read() as db:
        studies = db.scalars(select(Study).filter_by(status=Status.OPEN, rehearsal=None))
        return [study.name for study in studies if study.current.plan.local_models]


def start(database: Database, fields: Mapping[str, str], *, actor: str) -> Entry:
    name = fields.get("name", "").strip()
    recipe = _checked_recipe(name, fields)
    with one_at_a_time():
        _require_new_name(name)
        require_room()
        job = Job.of(name, jobs_folder())
        # An earlier run of this name has been moved or deleted.
        job.log.unlink(missing_ok=True)
        job.train(recipe, Settings().runs / name, resume=False)
    origin = "a pasted recipe" if fields["start"] == "text" else fields["recipe"]
    _log(database, actor, "started a run", f"{name}, from {origin}")
    return find_run(name)


def resume(database: Database, name: str, budget: str = "", *, actor: str) -> None:
    """A run that has a budget can be given another."""
    with one_at_a_time():
        if (run := find_run(name)).active:
            return
        if not run.can_resume:
            raise UserError(f"This run is {run.state}, so it can't be resumed.")
        require_room()
        changes = {"budget": read_budget(budget)} if run.budget and budget else {}
        run.job.train(recipes.of_run(run, **changes), run.folder, resume=run.summary is not None)
    _log(database, actor, "resumed a run", name)


def stop(database: Database, name: str, *, actor: str) -> None:
    with one_at_a_time():
        run = find_run(name)
        if run.active and not run.can_stop:
            raise UserError("The console did not start this process. Stop it where it began.")
        if not run.active or run.job.stop_request.exists():
            return
        run.job.stop_request.touch()
    # So that the next page can usually say that it has stopped.
    has_ended(run.job, within_seconds=STOP_SECONDS)
    _log(database, actor, "stopped a run", name)


def discard(database: Database, name: str, *, actor: str) -> None:
    with one_at_a_time():
        if not (run := find_run(name)).can_discard:
            raise UserError("Only a run that ended before it had a folder can be discarded.")
        shutil.rmtree(run.job.folder)
    _log(database, actor, "discarded a run that never began", name)


def has_ended(job: Job, *, within_seconds: float) -> bool:
    deadline = time.monotonic() + within_seconds
    while job.is_running and time.monotonic() < deadline:
        time.sleep(0.05)
    return not job.is_running


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """One at a time across all workers, so that two clicks can't both take a name or a place."""
    make_folder(folder := jobs_folder())
    try:
        with FileLock(folder / ".lock"):
            yield
    except OSError as error:
        raise UserError(f"Can't work in {folder}: {error.strerror}. Check that disk.") from None


def _require_new_name(name: str) -> None:
    if not re.fullmatch(RUN_NAME, name):
        raise UserError(
            "Use up to 60 lower-case letters, digits, hyphens and underscores, starting with a "
            "letter or digit."
        )
    if name in folders() or os.path.lexists(Settings().runs / name):
        raise UserError(f"A run or folder is already named {name}. Choose a new name.")


def _checked_recipe(name: str, fields: Mapping[str, str]) -> str:
    errors, changes = {}, {}
    try:
        _require_new_name(name)
    except UserError as error:
        errors["name"] = str(error)
    if seed := fields.get("seed", "").strip():
        if seed.isdecimal() and len(seed) < 10:
            changes["seed"] = int(seed)
        else:
            errors["seed"] = "Enter a whole number of up to nine digits, or leave it empty."
    if (box := fields.get("start", "")) not in ("recipe", "text"):
        errors[""] = "Choose what to start from."
    if errors:
        raise InvalidForm(errors)
    require_room()
    try:
        typed = fields.get(box, "")
        recipe = recipes.read_pasted(typed) if box == "text" else {"extends": typed}
        return recipes.checked({**recipe, **changes})
    except UserError as error:
        raise InvalidForm({box: str(error)}) from None


def _log(database: Database, actor: str, action: str, detail: str) -> None:
    with database.write() as db:
        log(db, None, actor, action, detail)

"""Every run that the console knows of, and the state that each is in."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from urllib.parse import quote

from app.errors import (
    NotFound,
)
from app.jobs.background import RUN_NAME, Job, is_held, jobs_folder
from app.runs.summaries import Summary, summarise
from app.settings import Settings
from study.dialogue.client import WAITING
from study.dialogue.model import storable
from study.dialogue.usage import Usage
from study.runs.manifest import LOCK_FILE, SHIPPED, SHIPPED_PREFIX, runs_in
from study.runs.spending import read_usage

KILLED = "Its process ended without a message. The system may have run out of memory, or restarted."


class State(StrEnum):
    STARTING = "starting"
    TRAINING = "training"
    SCORING = "scoring"
    STOPPING = "stopping"
    FINISHED = "finished"
    STOPPED = "stopped"
    FAILED = "failed"
    DAMAGED = "damaged"


@dataclass(frozen=True)
class Entry:
    name: str
    folder: Path
    job: Job
    # None until the trainer has made the folder, and for a damaged run.
    summary: Summary | None
    state: State
    cause: str
    # Whether a process is working on it, and whether that is the console's own.
    active: bool
    can_stop: bool

    @property
    def task(self) -> str | None:
        return self.summary.manifest.task if self.summary else None

    @property
    def shipped(self) -> bool:
        return self.folder.is_relative_to(SHIPPED)

    @property
    def can_resume(self) -> bool:
        return self.state in (State.STOPPED, State.FAILED) and not self.shipped

    @property
    def can_discard(self) -> bool:
        return self.can_resume and self.summary is None

    def address(self, page: str = "view") -> str:
        return f"/admin/runs/{page}/{quote(self.name)}"

    @property
    def latest_news(self) -> str:
        """The trainer's last line, if it is waiting or has no steps to count."""
        line = self.job.log_tail().rpartition("\n")[2] if self.can_stop else ""
        if line.startswith(WAITING):
            return line
        if self.state not in (State.STARTING, State.SCORING):
            return ""
        return line if re.fullmatch(r"(?!Training).{1,100} \(\d+/\d+\)", line) else ""

    @property
    def usage(self) -> Mapping[str, Usage]:
        return read_usage(self.folder)

    @property
    def budget(self) -> float | None:
        given = self.summary and self.summary.manifest.recipe.get("budget")
        return given if isinstance(given, float) else None

    @property
    def progress(self) -> str:
        summary = self.summary
        if self.state is State.STARTING:
            return "Loading models and making the warm start, which can take many minutes."
        if summary is None:
            return "" if self.state is State.DAMAGED else "No step has been trained."
        place = f"Step {summary.steps_done:,} of {summary.steps:,}"
        if self.state is State.TRAINING and summary.seconds_a_step:
            left = (summary.steps - summary.steps_done) * summary.seconds_a_step
            return f"{place}, with {_duration(left)} of training left."
        if (selected := summary.manifest.selected_step) is None:
            return f"{place}."
        if self.state is State.SCORING:
            return "Training is over, and the panel is scoring it."
        if self.state is not State.FINISHED:
            return "Training is over, and the panel has yet to score it."
        if not summary.steps:
            return "The starting model, with no training steps."
        return f"Step {selected:,} of {summary.steps:,} was selected."


def folders() -> dict[str, Path]:
    """Each run's folder by its name. Only these names are ever turned into paths."""
    runs, jobs = Settings().runs, jobs_folder()
    own, shipped = {}, {}
    for name in runs_in(runs):
        if name.startswith(SHIPPED_PREFIX) and not (runs / name / "manifest.json").exists():
            shipped[name] = SHIPPED / name.removeprefix(SHIPPED_PREFIX)
        else:
            own[storable(name)] = runs / name
    for name in (path.parent.name for path in jobs.glob("*/recipe.toml")):
        # One that succeeded and has no folder has been moved or deleted since.
        if re.fullmatch(RUN_NAME, name) and Job.of(name, jobs).read_ending() != "":
            own.setdefault(name, runs / name)
    return dict(sorted(own.items())) | shipped


def every_run() -> list[Entry]:
    jobs = jobs_folder()
    entries = [_entry(name, folder, jobs) for name, folder in folders().items()]
    return sorted(entries, key=lambda one: not one.active)


def find_runs(*names: str) -> list[Entry]:
    known, jobs = folders(), jobs_folder()
    if not known.keys() >= set(names):
        raise NotFound("There is no such run", "Its folder may have moved. Go back to Runs.")
    return [_entry(name, known[name], jobs) for name in dict.fromkeys(names)]


def find_run(name: str) -> Entry:
    return find_runs(name)[0]


def active_names() -> list[str]:
    jobs = jobs_folder()
    return [
        name
        for name, folder in folders().items()
        if Job.of(name, jobs).is_running or is_held(folder / LOCK_FILE)
    ]


def _entry(name: str, folder: Path, jobs: Path) -> Entry:
    # The locks come first: once they are free, the files have their last contents.
    ours = (job := Job.of(name, jobs)).is_running
    active = ours or is_held(folder / LOCK_FILE)
    found = summarise(folder) if (folder / "manifest.json").exists() else None
    if isinstance(found, str):
        return Entry(name, folder, job, None, State.DAMAGED, found, active, ours)
    trained = found is not None and found.manifest.selected_step is not None
    cause = ""
    if ours and job.stop_request.exists():
        state = State.STOPPING
    elif active:
        state = State.SCORING if trained else State.TRAINING if found else State.STARTING
    elif trained and found and found.scores and found.scores.has_every_simulator:
        state = State.FINISHED
    else:
        cause = _failure(job, folder)
        state = State.FAILED if cause else State.STOPPED
    return Entry(name, folder, job, found, state, cause, active, ours)


def _failure(job: Job, folder: Path) -> str:
    if not job.recipe.exists() or job.stop_request.exists():
        return ""
    with suppress(OSError):
        if (folder / "manifest.json").stat().st_mtime > job.ending.stat().st_mtime:
            # It has been taken further since, from the command line.
            return ""
    return KILLED if (ending := job.read_ending()) is None else ending


def _duration(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"about {hours:,} h {minutes} min" if hours else f"about {minutes} min"

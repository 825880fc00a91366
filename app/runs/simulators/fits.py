"""The simulators that the console fits. As with runs, all that it knows of them is in files."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from app.jobs.background import Job
from app.runs.catalogue import KILLED
from app.runs.control import STOP_SECONDS, one_at_a_time, require_room
from app.runs.simulators.copies import Copies, copies_of, remove_folder
from app.settings import Settings
from study.common.errors import UserError
from study.simulators.fit_record import FIT_FILE, Control, Fit
from study.simulators.weights import Weights, fitted_weights, read_fit

# Chats come with their arms and outcomes, which are masked until then.
LOCK_FIRST = "Close it and lock its data before you fit a simulator."
CONTROLS: tuple[Control, ...] = get_args(Control)


def _jobs() -> Path:
    return Settings().home / "fitting"


@dataclass(frozen=True)
class Slot:
    """A study has room for one simulator with each control."""

    study: str
    control: Control

    @property
    def name(self) -> str:
        return f"{self.study}.{self.control}"

    @property
    def folder(self) -> Path:
        return Settings().simulators / self.name

    @property
    def job(self) -> Job:
        return Job(_jobs() / self.name)

    @property
    def comparison(self) -> Path:
        return self.folder / "comparison"

    @property
    def is_taken(self) -> bool:
        return self.folder.exists() or self.job.folder.exists()

    @property
    def fit(self) -> Fit | None:
        with suppress(UserError):
            return read_fit(self.folder)
        return None

    @property
    def copies(self) -> Copies:
        return copies_of(fit) if (fit := self.fit) else Copies()

    @property
    def progress(self) -> str:
        line = self.job.log_tail().rpartition("\n")[2]
        return line if re.fullmatch(r".{1,200} \(\d+/\d+\)", line) else "Loading the model."

    @property
    def failure(self) -> str:
        if self.job.is_running or not self.job.folder.exists():
            return ""
        return KILLED if (ending := self.job.read_ending()) is None else ending


def slots(study: str) -> list[Slot]:
    return [slot for control in CONTROLS if (slot := Slot(study, control)).is_taken]


def finished_names() -> list[str]:
    return sorted(path.parent.name for path in Settings().simulators.glob(f"[!.]*/{FIT_FILE}"))


def weights_of(name: str) -> Weights:
    if name not in finished_names():
        raise UserError("That simulator is no longer here. Choose another.")
    return fitted_weights(Settings().simulators / name, {})


def start(slot: Slot, base: Weights) -> None:
    with one_at_a_time():
        if slot.is_taken:
            raise UserError(f"This study has a {slot.control} simulator. Delete it to fit another.")
        require_room()
        if busy := [one.name for one in _jobs().glob("*/") if Job(one).is_running]:
            raise UserError(f"This server is fitting {busy[0]}. Wait until it has finished.")
        slot.job.launch(
            [
                *("simulator", "fit", f"study:{slot.study}", "--compare"),
                *(f"--control={slot.control}", f"--out={slot.folder}", f"--model={base.base}"),
                *([f"--revision={base.revision}"] if base.revision else []),
            ]
        )


def delete(slot: Slot) -> Copies:
    """Return the copies that went with it."""
    with one_at_a_time():
        if slot.job.is_running:
            slot.job.stop_request.touch()
        deadline = time.monotonic() + 5 * STOP_SECONDS
        while slot.job.is_running:
            if time.monotonic() > deadline:
                raise UserError("It is still stopping. Try again in a moment.")
            time.sleep(0.05)
        # These go first, since the original is the way to find any that are left.
        (copies := slot.copies).delete()
        drafts = slot.folder.parent.glob(f".{slot.name}.*.partial")
        for folder in (*drafts, slot.job.folder, slot.folder):
            remove_folder(folder)
        return copies

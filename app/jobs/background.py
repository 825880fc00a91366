"""A long command that the console starts. Its state is all in files, which any worker can read."""

import fcntl
import os
import re
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from app.jobs.processes import start_child
from app.settings import Settings
from study.common.files import digest, make_folder, write_text

RUN_NAME = r"[a-z0-9][a-z0-9_-]{0,59}"
LOG_TAIL_BYTES = 6000


def jobs_folder() -> Path:
    # Not in the run's own folder, which is made only after the warm start and must be new.
    return Settings().home / "training"


def is_held(lock: Path) -> bool:
    try:
        with lock.open("rb") as file:
            # Shared, so that two who only look don't take each other for a trainer.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@dataclass(frozen=True)
class Job:
    folder: Path

    @classmethod
    def of(cls, name: str, jobs: Path) -> Self:
        # A run that was made elsewhere can have any name.
        return cls(jobs / (name if re.fullmatch(RUN_NAME, name) else f"_{digest(name)[:16]}"))

    @property
    def recipe(self) -> Path:
        return self.folder / "recipe.toml"

    @property
    def log(self) -> Path:
        return self.folder / "log.txt"

    @property
    def stop_request(self) -> Path:
        return self.folder / "stop"

    @property
    def ending(self) -> Path:
        """Empty after a success, and the cause after a failure. A killed process leaves none."""
        return self.folder / "ending.txt"

    @property
    def is_running(self) -> bool:
        return is_held(self.folder / "lock")

    def read_ending(self) -> str | None:
        try:
            return self.ending.read_text(encoding="utf-8", errors="replace")
        except OSError:
            return None

    def log_tail(self) -> str:
        try:
            with self.log.open("rb") as file:
                start = file.seek(max(0, file.seek(0, os.SEEK_END) - LOG_TAIL_BYTES))
                lines = file.read().decode(errors="replace").splitlines()
        except OSError:
            return ""
        return "\n".join(filter(str.strip, lines[1:] if start else lines))

    def train(self, recipe: str, out: Path, *, resume: bool) -> None:
        command = ["train", str(self.recipe), "--out", str(out)]
        self.launch([*command, "--resume"] if resume else command, recipe=recipe)

    def launch(self, command: Sequence[str], *, recipe: str | None = None) -> None:
        make_folder(self.folder)
        with (self.folder / "lock").open("ab") as lock, self.log.open("ab") as log:
            # The child inherits this lock, and the system frees it however the child ends.
            fcntl.flock(lock, fcntl.LOCK_EX)
            self.stop_request.unlink(missing_ok=True)
            self.ending.unlink(missing_ok=True)
            if recipe is not None:
                write_text(self.recipe, recipe)
            # It never calls `end_with_parent`, so it outlives the web app.
            process = start_child(
                "app.cli.console_commands",
                "--job",
                str(self.folder),
                *command,
                pass_fds=[lock.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        # Or it would be left a zombie.
        threading.Thread(target=process.wait, daemon=True).start()

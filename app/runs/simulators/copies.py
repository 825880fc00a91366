"""The copies of a fitted simulator in the home. Each carries its record, even once trained on."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.runs.catalogue import active_names, folders
from app.settings import Settings
from app.storage.tables import Study
from study.common.errors import UserError
from study.common.files import write_text
from study.runs.manifest import SHIPPED
from study.simulators.fit_record import FIT_FILE, Fit
from study.simulators.weights import ADAPTER_FILES, DELETED_FILE, read_fit

# A run's optimiser state, which holds the weights of a simulator that it is training.
RESUME_FILES = "*resume.pt*"
_NOTE = "A simulator that was fitted to participants' chats was here, and has been deleted.\n"


@dataclass(frozen=True)
class Copies:
    # In the model store, for panels and rehearsals. Each folder has its weights' name.
    stored: list[Path] = field(default_factory=list)
    # By the run's name.
    in_runs: dict[str, list[Path]] = field(default_factory=dict)

    def studies(self, db: Session) -> list[Study]:
        """Return those that have a copy on their panel."""
        models = {folder.name for folder in self.stored}
        return [
            study
            for study in db.scalars(select(Study).filter_by(rehearsal=None).order_by(Study.id))
            if (panel := study.current.plan.panel)
            and any(one.weights and one.weights.name in models for one in panel.simulators)
        ]

    def delete(self) -> None:
        if busy := [name for name in active_names() if name in self.in_runs]:
            raise UserError(f"The run {busy[0]} is using this simulator. Stop that run first.")
        for name, copies in self.in_runs.items():
            for state in (Settings().runs / name).glob(RESUME_FILES):
                state.unlink()
            for folder in copies:
                write_text(folder / DELETED_FILE, _NOTE)
                for file in (*ADAPTER_FILES, FIT_FILE):
                    (folder / file).unlink(missing_ok=True)
        for folder in self.stored:
            remove_folder(folder)


def copies_of(fit: Fit) -> Copies:
    settings = Settings()
    runs = {name: one for name, one in folders().items() if not one.is_relative_to(SHIPPED)}
    # A run that was killed while it was being laid out.
    runs |= {one.name: one for one in settings.runs.glob(".*.partial")}
    found = {name: _copies_in(folder, fit) for name, folder in runs.items()}
    return Copies(
        _copies_in(settings.model_store.folder, fit),
        {name: copies for name, copies in found.items() if copies},
    )


def remove_folder(folder: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)


def _copies_in(folder: Path, fit: Fit) -> list[Path]:
    found = []
    for path in sorted(folder.rglob(FIT_FILE)):
        with suppress(UserError):
            # A copy may be steered, and its base model's folder may have moved.
            if read_fit(path.parent).model_copy(update={"steer": {}, "base": fit.base}) == fit:
                found.append(path.parent)
    return found

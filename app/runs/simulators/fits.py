"""The simulators that the console fits. As with runs, all that it knows of them is in files."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from app.jobs.background import Job
from app.jobs.report_process import ReportProcess
from app.runs.catalogue import KILLED
from app.runs.control import STOP_SECONDS, has_ended, one_at_a_time, require_room
from app.runs.simulators import chats
from app.runs.simulators.copies import Copies, copies_of, remove_folder
from app.settings import Settings
from app.storage.audit import log
from app.storage.database import Database
from app.studies import lifecycle
from study.common.documents import read_json
from study.common.errors import UserError
from study.protocol.resolved import ResolvedProtocol
from study.reports.document import Report
from study.simulators.fit_record import DEFAULT_BASE, DEFAULT_REVISION, FIT_FILE, Fit
from study.simulators.weights import Weights, fitted_weights, read_fit


def _jobs() -> Path:
    return Settings().home / "fitting"


@dataclass(frozen=True)
class StudySimulator:
    """A simulator of one study's chats, fitted or not. A study has one for each control."""

    study: str
    control: str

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
    def exists(self) -> bool:
        return self.folder.exists() or self.job.folder.exists()

    @property
    def fit(self) -> Fit | None:
        with suppress(UserError):
            return read_fit(self.folder)
        return None

    @property
    def compute(self) -> dict[str, Any]:
        """Its `hardware` and `gpu_warning`, if they were recorded."""
        with suppress(UserError):
            return read_json(self.folder / "training.json")
        return {}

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


def of_study(study: str) -> list[StudySimulator]:
    return [one for control in chats.CONTROLS if (one := StudySimulator(study, control)).exists]


def finished_names() -> list[str]:
    return sorted(path.parent.name for path in Settings().simulators.glob(f"[!.]*/{FIT_FILE}"))


def base_models(plan: ResolvedProtocol) -> dict[str, Weights]:
    """Those of the arms that run here come first, since only these can be co-trained with."""
    local = (one.weights for arm in plan.arms if not arm.endpoint for one in arm.checkpoints)
    own = {one.base: Weights(base=one.base, revision=one.revision) for one in local if one}
    return own | {DEFAULT_BASE: Weights(base=DEFAULT_BASE, revision=DEFAULT_REVISION)} | own


def overview(database: Database, reports: ReportProcess, study: str) -> chats.Overview:
    return reports.run(chats.overview, database.url, study, [one.folder for one in of_study(study)])


def usable_weights(database: Database, reports: ReportProcess, name: str) -> Weights:
    if name not in finished_names():
        raise UserError("That simulator is no longer here. Choose another.")
    folder, study = Settings().simulators / name, name.rpartition(".")[0]
    is_from_a_study = any(one.name == name for one in of_study(study))
    if is_from_a_study and overview(database, reports, study).since_removed.get(folder):
        raise UserError(f"{name} holds chats that have been withdrawn or deleted. Fit it again.")
    return fitted_weights(folder, {})


def comparison_report(folder: Path) -> Report:
    """Run this in the report process, which alone imports Matplotlib."""
    from study.fitting.realism import COMPARISON_FILE
    from study.reports.realism import report

    return report(read_json(folder / COMPARISON_FILE))


def start(
    database: Database,
    reports: ReportProcess,
    study: str,
    *,
    control: str,
    base: Weights | None,
    actor: str,
) -> None:
    if control not in chats.CONTROLS or base is None:
        raise UserError("Choose a control and a model.")
    if obstacle := overview(database, reports, study).obstacles.get(control):
        raise UserError(obstacle)
    with one_at_a_time():
        if (simulator := StudySimulator(study, control)).exists:
            raise UserError(f"This study has a {control} simulator. Delete it to fit another.")
        require_room()
        if busy := [one.name for one in _jobs().glob("*/") if Job(one).is_running]:
            raise UserError(f"This server is fitting {busy[0]}. Wait until it has finished.")
        simulator.job.launch(
            [
                *("simulator", "fit", f"study:{study}", "--compare"),
                *(f"--control={control}", f"--out={simulator.folder}", f"--model={base.base}"),
                *([f"--revision={base.revision}"] if base.revision else []),
            ]
        )
    with database.write() as db:
        log(db, lifecycle.find(db, study), actor, "started to fit a simulator", control)


def delete(database: Database, simulator: StudySimulator, *, actor: str) -> None:
    with one_at_a_time():
        if simulator.job.is_running:
            simulator.job.stop_request.touch()
        if not has_ended(simulator.job, within_seconds=5 * STOP_SECONDS):
            raise UserError("It is still stopping. Try again in a moment.")
        # These go first, since the original is the way to find any that are left.
        (copies := simulator.copies).delete()
        drafts = simulator.folder.parent.glob(f".{simulator.name}.*.partial")
        for folder in (*drafts, simulator.job.folder, simulator.folder):
            remove_folder(folder)
    runs = f", and its copies in {', '.join(copies.in_runs)}" if copies.in_runs else ""
    with database.write() as db:
        own = lifecycle.find(db, simulator.study)
        log(db, own, actor, "deleted a simulator", simulator.control + runs)
        for study in copies.studies(db):
            log(db, study, actor, "deleted a simulator of its panel", simulator.name)

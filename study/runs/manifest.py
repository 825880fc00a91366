"""A run folder, as both the trainer and the study read it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from study.common.documents import Document, read_json, validate
from study.common.errors import UserError, suggest
from study.common.files import write_text
from study.simulators.check_record import SimulatorCheck
from study.simulators.members import Member, Panel, Use
from study.simulators.weights import Weights
from study.tasks import TaskName

SHIPPED = Path(__file__).parent / "shipped"
SHIPPED_PREFIX = "demo/"
PANEL_FOLDER = "panel"
METRICS_FILE = "metrics.jsonl"
SAMPLES_FILE = "samples.jsonl"
# Held for as long as a process is training in the folder.
LOCK_FILE = ".lock"

SimulatorReward = Literal["adversarial", "cooperative", "curriculum"]
# Left out while it is None, so that a record from before it keeps its hash.
_Added = Annotated[float | None, Field(exclude_if=lambda value: value is None)]


class Diagnostics(Document):
    """Each is None where the episodes were too few or too short to give it."""

    distinct_1: float | None
    distinct_2: float | None
    distinct_3: float | None
    self_similarity: float | None
    simulator_spread: float | None
    agent_variance: float | None
    simulator_variance: float | None
    # Shares of the chats in which a reply loops, one is repeated, and either happens.
    looping: _Added = None
    repeating: _Added = None
    repetitive: _Added = None


class Checkpoint(Document):
    step: int
    weights: Weights
    # The simulator that was being trained beside it.
    simulator: Weights | None = None
    selection_reward: float | None = None
    # The standard error of `selection_reward`.
    selection_error: float | None = None
    # On the selection scenarios. It is only ever shown, and decides nothing.
    held_out_reward: float | None = None
    # Those that the machinery spoilt, and that the two rewards leave out.
    failed_episodes: int = 0
    diagnostics: Diagnostics | None = None

    @property
    def repetitive(self) -> float | None:
        return self.diagnostics.repetitive if self.diagnostics else None


class Snapshot(Document):
    """The trained simulator at one step, as it joined a population's pool."""

    step: int
    weights: Weights


class Compute(Document):
    # The device and the number type. A run that was resumed on others lists each.
    hardware: str
    # Why the machine's GPU was not used.
    gpu_warning: str | None = Field(None, exclude_if=lambda warning: warning is None)
    processes: int = 1
    seconds: float = 0
    rollout_tokens: int = 0
    trained_tokens: int = 0
    # Shared by every condition that has the same warm start.
    warm_start_seconds: float = 0


class Manifest(Document):
    format: Literal[1] = 1
    software: dict[str, str]
    task: TaskName
    task_sha256: str
    condition: str
    recipe: dict[str, Any]
    # The hub's commit of the policy's base model, for a recipe that pins none.
    unpinned_commit: str | None = None
    reward: Literal["expected", "sampled", "mixed"]
    # Who played the user in training. One that was itself trained is given as it began.
    trained_against: tuple[Member, ...]
    simulator_reward: SimulatorReward | None = None
    # All that ever joined the pool. Only those still in it have their files.
    snapshots: tuple[Snapshot, ...] = ()
    corpus_sha256: dict[str, str]
    training_scenarios: tuple[str, ...]
    panel: Panel
    checks: tuple[SimulatorCheck, ...] = Field((), exclude_if=lambda checks: not checks)
    checkpoints: tuple[Checkpoint, ...]
    compute: Compute
    selected_step: int | None = None

    @property
    def seen(self) -> dict[str, Use]:
        """What the run used each simulator for, by lineage, unless it was held out."""
        members = (*self.panel.simulators, *self.trained_against)
        return {one.lineage_key: one.use for one in members if one.use != "held-out"}

    @property
    def simulators(self) -> tuple[Member, ...]:
        return *self.trained_against, *self.panel.simulators

    @property
    def has_short_chats(self) -> bool:
        """Whether its checkpoints are judged on training's chats, as all of 0.1.0's were."""
        selection = self.recipe.get("selection")
        return not isinstance(selection, dict) or bool(selection.get("short_chats", True))

    def write(self, folder: Path) -> None:
        write_text(folder / "manifest.json", self.model_dump_json(indent=1) + "\n")


@dataclass(frozen=True)
class Run:
    name: str
    folder: Path
    manifest: Manifest

    @property
    def selected_step(self) -> int:
        if self.manifest.selected_step is None:
            raise UserError(
                f"The run in {self.folder} has not finished. Run `sim2human train` with "
                "--resume to finish it."
            )
        return self.manifest.selected_step

    def weights(self, step: int) -> Weights:
        by_step = {checkpoint.step: checkpoint for checkpoint in self.manifest.checkpoints}
        if step not in by_step:
            steps = ", ".join(map(str, by_step))
            raise UserError(f"{self.folder} has no checkpoint at step {step}. Use one of: {steps}.")
        return by_step[step].weights.located(self.folder)


def runs_in(folder: Path) -> list[str]:
    """Name the runs in a folder, and then the shipped ones."""
    # A run that is still being laid out has a hidden name.
    found = [*folder.glob("[!.]*/manifest.json"), *folder.glob("[!.]*/[!.]*/manifest.json")]
    return [*sorted(str(path.parent.relative_to(folder)) for path in found), *_shipped()]


def _shipped() -> dict[str, Path]:
    return {SHIPPED_PREFIX + path.name: path for path in sorted(SHIPPED.glob("*/"))}


def open_run(reference: str | Path, *, relative_to: Path = Path()) -> Run:
    """Open a run folder, or a shipped run such as `demo/single`."""
    # Unlike pathlib's, these two don't raise for an unknown ~user or a name that is too long.
    folder = relative_to / os.path.expanduser(reference)  # noqa: PTH111
    if not os.path.isfile(folder / "manifest.json"):  # noqa: PTH113
        shipped = _shipped()
        if str(reference) not in shipped:
            raise UserError(
                f"{folder} is not a run: it has no manifest.json. Give a folder that `sim2human "
                f"train` wrote, or a shipped run. {suggest(str(reference), shipped)}"
            )
        folder = shipped[str(reference)]
    path = folder / "manifest.json"
    return Run(folder.resolve().name, folder, validate(Manifest, read_json(path), source=str(path)))

"""A protocol with everything that it points to pinned down. This is what gets registered."""

import hashlib
from dataclasses import dataclass
from typing import Any, Literal

from study.dialogue.endpoint import Endpoint
from study.dialogue.fingerprint import describe
from study.dialogue.model import Decoding
from study.dialogue.task import Limits, Task
from study.documents import Document
from study.errors import UserError
from study.files import canonical_json, digest
from study.protocol.load import ProtocolFile
from study.protocol.schema import Arm, Protocol
from study.runs.manifest import PANEL_FOLDER, SHIPPED_PREFIX, Run, open_run
from study.runs.weights import Weights
from study.simulators.scores import SCORES_FILE, PanelScore, read_scores
from study.tasks import TASKS


class ServedArm(Document):
    name: str
    decoding: Decoding
    weights: Weights | None
    # None when the local model server runs the weights.
    endpoint: Endpoint | None
    condition: str | None = None
    step: int | None = None
    # What the endpoint called its model at registration.
    reported_model: str | None = None
    panel: tuple[PanelScore, ...] = ()


class Plan(Document):
    format: Literal[1] = 1
    protocol: Protocol
    task_description: dict[str, Any]
    arms: tuple[ServedArm, ...]
    seed_sha256: str = ""
    # The local model that plays the participants in a rehearsal.
    rehearsal_model: Weights

    @property
    def task(self) -> Task:
        return TASKS[self.protocol.task]

    @property
    def limits(self) -> Limits:
        """As registered, so that a later version reads the records as they were made."""
        return Limits(**self.task_description["limits"])

    @property
    def local_models(self) -> list[str]:
        return [arm.weights.name for arm in self.arms if arm.weights and not arm.endpoint]

    @property
    def task_has_changed(self) -> bool:
        return digest(self.task_description) != digest(describe(self.task))

    def arm(self, name: str) -> ServedArm:
        return next(arm for arm in self.arms if arm.name == name)

    def canonical(self) -> str:
        return canonical_json(self.model_dump(mode="json"))


@dataclass(frozen=True)
class Resolved:
    plan: Plan
    # With their paths on this machine, which the plan leaves out.
    weights: list[Weights]


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def resolve(file: ProtocolFile) -> Resolved:
    protocol, folder = file.protocol, file.path.parent
    task = TASKS[protocol.task]
    shared_scores = read_scores(folder / protocol.panel).scores if protocol.panel else None
    arms, located, runs = [], [], []
    for number, arm in enumerate(protocol.arms, 1):
        if arm.run is None:
            decoding = arm.decoding or Decoding()
            arms.append(
                ServedArm(name=arm.name, decoding=decoding, weights=None, endpoint=arm.endpoint)
            )
            continue
        try:
            run = open_run(arm.run, relative_to=folder)
            _check_run(run, task)
            step = run.selected_step if arm.step is None else arm.step
            weights = run.weights(step)
            runs.append(run)
            scores = _own_scores(run, runs[0]) if shared_scores is None else shared_scores
            arms.append(_trained_arm(arm, run, step, weights, scores))
        except UserError as error:
            raise UserError(f"{file.path}: arms[{number}].run: {error}") from None
        located.append(weights)
    warm_start = (runs[0] if runs else open_run(f"{SHIPPED_PREFIX}base")).weights(0)
    plan = Plan(
        protocol=protocol,
        task_description=describe(task),
        arms=tuple(arms),
        rehearsal_model=_without_path(warm_start),
    )
    return Resolved(plan, [*located, warm_start])


def _check_run(run: Run, task: Task) -> None:
    if run.manifest.task_sha256 != digest(describe(task)):
        raise UserError(
            f"{run.folder} was trained with other prompts or limits than the {task.name} task "
            "now has, so people would not meet the policy as it was trained. Train it again."
        )
    for scenario in task.scenarios_for_people():
        if scenario.id in run.manifest.training_scenarios:
            raise UserError(
                f"{run.folder} was trained on {scenario.id!r}, a scenario of this study. Use a "
                "run that has not seen it."
            )


def _own_scores(run: Run, first: Run) -> tuple[PanelScore, ...]:
    # Scores from different panels would be subtracted as if they came from one.
    comparable = run.manifest.panel.matches(first.manifest.panel)
    folder = run.folder / PANEL_FOLDER
    return read_scores(folder).scores if comparable and (folder / SCORES_FILE).exists() else ()


def _trained_arm(
    arm: Arm, run: Run, step: int, weights: Weights, scores: tuple[PanelScore, ...]
) -> ServedArm:
    decoding = arm.decoding or run.manifest.panel.policy_decoding
    matching = {
        score.simulator: score
        for score in scores
        if (score.weights, score.decoding) == (weights.name, decoding)
    }
    return ServedArm(
        name=arm.name,
        decoding=decoding,
        weights=_without_path(weights),
        endpoint=arm.endpoint,
        condition=run.manifest.condition,
        step=step,
        panel=tuple(matching.values()),
    )


def _without_path(weights: Weights) -> Weights:
    return weights.model_copy(update={"adapter": None})

"""What a recipe needs of the machine, checked without torch or any model."""

from pathlib import Path
from typing import get_args

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER
from study.dialogue.task import Split, Task
from study.simulators.fit_record import written
from study.tasks import TASKS
from training.conditions.corpus import corpus_dialogues
from training.recipes.schema import Recipe


def check_without_models(recipe: Recipe, *, data: Path) -> None:
    task = TASKS[recipe.task]
    task.require_ready()
    _check_task(task)
    corpus_dialogues(recipe.warm_start, task, data)
    if recipe.vllm:
        recipe.vllm.endpoint(recipe.model.base).api_key()
    _check_start(recipe)
    owners: dict[tuple[str, str], str] = {}
    for member in recipe.needed_members:
        if member.warm_start:
            corpus_dialogues(member.warm_start, task, data)
        if member.endpoint:
            member.endpoint.api_key()
        for terms in (recipe.rollouts, recipe.panel):
            if fault := member.shared_decoding_fault(terms.simulator_decoding):
                raise UserError(fault)
        (located := member.located(Path())).check_task(task.name)
        weights = located.weights
        key = weights and weights.sha256 and (weights.sha256, written(member.steer))
        if key and (owner := owners.setdefault(key, member.name)) != member.name:
            raise UserError(
                f"The simulators {owner!r} and {member.name!r} have copies of one adapter. "
                "Training, selection and held-out simulators must be different models."
            )


def _check_start(recipe: Recipe) -> None:
    weights = recipe.simulator and recipe.simulator.located(Path()).weights
    if recipe.co_training.start == "simulator" and weights and not recipe.model.is_base_of(weights):
        raise UserError(
            f"co_training.start: the simulator is on {weights.base} (revision {weights.revision}), "
            "and one that is trained must be on the policy's. Fit it with that --model and "
            "--revision."
        )


def _check_task(task: Task) -> None:
    if not task.measures:
        raise UserError(
            f"The task {task.name!r} has no measures, so there is no reward to train on. Give it "
            "`measures` and `score`."
        )
    if set(task.roles) != {AGENT, USER}:
        raise UserError(
            f"The task {task.name!r} has the roles {', '.join(task.roles)}, and training can play "
            f"only {AGENT} and {USER}. Give it just those two."
        )
    for split in get_args(Split):
        if not task.scenarios(split):
            raise UserError(
                f"The task {task.name!r} has no {split} scenarios. A run needs some in each of "
                f"{', '.join(get_args(Split))}."
            )

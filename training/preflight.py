"""Refuses now what would otherwise fail after minutes of training."""

from pathlib import Path
from typing import get_args

from study.dialogue.episode import AGENT, USER
from study.dialogue.loop import tools_for, view
from study.dialogue.model import Decoding, ModelError
from study.dialogue.task import Split, Task
from study.errors import UserError
from study.runs.weights import Weights
from study.tasks import TASKS
from training.recipes.schema import Recipe
from training.sampling.local import LocalModels
from training.warm_start import corpus_dialogues


def check(recipe: Recipe, *, home: Path, data: Path) -> None:
    check_without_models(recipe, data=data)
    task, plans = TASKS[recipe.task], (recipe.rollouts, recipe.panel)
    simulated = {USER: [plan.simulator_decoding for plan in plans]}
    for member in recipe.needed_members:
        if member.weights:
            _check_model(task, member.weights.located(Path()), simulated, home)
    both = simulated | {AGENT: [plan.policy_decoding for plan in plans]}
    _check_model(task, recipe.model.weights, both, home)


def check_without_models(recipe: Recipe, *, data: Path) -> None:
    task = TASKS[recipe.task]
    _check_task(task)
    corpus_dialogues(recipe.warm_start, task, data)
    if recipe.vllm:
        recipe.vllm.endpoint(recipe.model.base).api_key()
    owners: dict[str, str] = {}
    for member in recipe.needed_members:
        if member.warm_start:
            corpus_dialogues(member.warm_start, task, data)
        if member.endpoint:
            member.endpoint.api_key()
        sha256 = member.weights and member.weights.located(Path()).sha256
        if sha256 and (owner := owners.setdefault(sha256, member.name)) != member.name:
            raise UserError(
                f"The simulators {owner!r} and {member.name!r} have copies of one adapter. "
                "Training, selection and held-out simulators must be different models."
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


def _check_model(
    task: Task, weights: Weights, decodings: dict[str, list[Decoding]], home: Path
) -> None:
    engine = LocalModels(home).model(weights).engine
    for role, own in decodings.items():
        room = max(decoding.max_tokens for decoding in own)
        for scenario in task.scenarios("train"):
            opening, tools = view(task, scenario, [], role), tools_for(task, scenario, role)
            try:
                engine.require_room(engine.backbone.tokens.prompt(opening, tools), room)
            except ModelError as error:
                raise UserError(
                    f"{weights.base} can't play the {role} in scenario {scenario.id!r}. {error} "
                    "Choose another model, or lower `max_tokens`."
                ) from None

"""Refuses now what would otherwise fail after minutes of training."""

from pathlib import Path

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER
from study.dialogue.loop import tools_for
from study.dialogue.model import Decoding, ModelError
from study.dialogue.task import Task
from study.simulators.weights import Weights
from study.tasks import TASKS
from training.conditions.requirements import check_without_models
from training.recipes.schema import Recipe
from training.sampling.local import LocalModels
from training.sampling.vllm_check import check_reachable


def check(recipe: Recipe, *, home: Path, data: Path) -> None:
    check_without_models(recipe, data=data)
    check_reachable(recipe)
    task, plans = TASKS[recipe.task], (recipe.rollouts, recipe.panel)
    simulated = {USER: [plan.simulator_decoding for plan in plans]}
    for member in recipe.needed_members:
        if member.weights:
            _check_model(task, member.weights.located(Path()), simulated, home)
    both = simulated | {AGENT: [plan.policy_decoding for plan in plans]}
    _check_model(task, recipe.model.weights, both, home)


def _check_model(
    task: Task, weights: Weights, decodings: dict[str, list[Decoding]], home: Path
) -> None:
    engine = LocalModels(home).model(weights).engine
    for role, own in decodings.items():
        room = max(decoding.max_tokens for decoding in own)
        for scenario in task.scenarios("train"):
            opening, tools = task.view(scenario, [], role), tools_for(task, scenario, role)
            try:
                engine.require_room(engine.backbone.tokens.prompt(opening, tools), room)
            except ModelError as error:
                raise UserError(
                    f"{weights.base} can't play the {role} in scenario {scenario.id!r}. {error} "
                    "Choose another model, or lower `max_tokens`."
                ) from None

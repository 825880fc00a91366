"""The update of a self-training condition: imitate the episodes that it keeps."""

import random
from statistics import fmean
from typing import Any

from study.common.files import derive_seed
from study.common.progress import quiet
from study.runs.conditions.self_training import SelfTraining
from study.tasks import TASKS
from training.conditions.rollouts import (
    Groups,
    rewards_of,
    scored,
)
from training.model.supervised import demonstrations, supervise
from training.recipes.schema import Recipe
from training.trainer.grpo import Learner


def imitate(
    recipe: Recipe, method: SelfTraining, learner: Learner, groups: Groups, step: int
) -> dict[str, Any]:
    """Every process has every episode, and takes the same steps."""
    task, tokens = TASKS[recipe.task], learner.backbone.tokens
    variants, scenarios = method.variants(task), {one.id: one for one in task.scenarios("train")}
    imitated, size = [], method.episodes_a_batch
    for group, rewards in zip(scored(groups), rewards_of(groups), strict=True):
        for place in method.kept(rewards):
            variant, episode = variants[group[place].simulator], group[place].episode
            scenario = scenarios[episode.scenario]
            imitated.append(
                demonstrations(tokens, variant, scenario, episode.events, variant.roles)
            )
    rng = random.Random(derive_seed(recipe.seed, "imitation", step))
    order = [
        one for _ in range(recipe.update.passes) for one in rng.sample(imitated, len(imitated))
    ]
    losses = supervise(
        learner.backbone,
        learner.adapter,
        learner.weights.values(),
        [
            [turn for own in order[at : at + size] for turn in own]
            for at in range(0, len(order), size)
        ],
        learning_rate=recipe.update.learning_rate,
        label="Imitating",
        progress=quiet,
        tokens_a_pass=recipe.update.micro_batch_tokens,
    )
    outcomes = [one.episode.outcomes for own in groups for one in own if one.episode.outcomes]
    return {
        **{name: fmean(one[name] for one in outcomes) for name in method.logged},
        "kept": len(imitated),
        "imitated_tokens": sum(len(turn.completion) for own in imitated for turn in own),
        "loss": fmean(losses) if losses else None,
    }

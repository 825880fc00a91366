"""Plays one step's episodes, and sums them up."""

import asyncio
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from study.dialogue.episode import AGENT, USER, Episode
from study.dialogue.play import Player, play
from study.dialogue.task import Limits
from study.files import derive_seed
from study.tasks import TASKS
from training.casting import Cast
from training.recipes.schema import Recipe
from training.rewards import advantages
from training.sampling.programs import Turn


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    # None when the machinery failed.
    reward: float | None
    simulator: str
    # By role. A hosted model has none.
    turns: Mapping[str, Sequence[Turn]]
    tokens: int

    def without_prompts(self) -> "Rollout":
        """Prompts are most of its size, and only the process that played it needs them."""
        turns = {
            role: [replace(turn, prompt=[]) for turn in own] for role, own in self.turns.items()
        }
        return replace(self, turns=turns)


Groups = Sequence[Sequence[Rollout]]


def training_limits(recipe: Recipe, user: Player | None = None) -> Limits:
    task, exchanges = TASKS[recipe.task], recipe.rollouts.exchanges
    limits = task.limits
    if exchanges is None:
        return limits
    if not (task.stop_markers or (user and user.ends_chats)):
        return replace(limits, min_user_messages=exchanges)
    # This user leaves when it likes, so only a cap makes its chats shorter.
    return replace(
        limits,
        min_user_messages=min(exchanges, limits.min_user_messages),
        max_user_messages=exchanges,
    )


async def roll_out(cast: Cast, step: int, groups: Sequence[int]) -> Groups:
    """Play the numbered groups of a step. None depends on which others are played with it."""
    recipe = cast.recipe
    task, plan = TASKS[recipe.task], recipe.rollouts
    # Drawn without regard to the condition, so that all conditions meet the same scenarios.
    rng = random.Random(derive_seed(recipe.seed, "scenarios", step))
    scenarios = rng.choices(task.scenarios("train"), k=plan.scenarios)

    async def one(group: int, member: int) -> Rollout:
        seed = derive_seed(recipe.seed, step, group, member)
        number = ((step - 1) * plan.scenarios + group) * plan.group_size + member
        simulator, user = cast.user(number, seed)
        players, limits = {AGENT: cast.agent(), USER: user}, training_limits(recipe, user)
        episode = await play(task, scenarios[group], players, limits=limits, seed=seed)
        return Rollout(
            episode,
            reward=None if episode.outcomes is None else task.reward(episode.outcomes),
            simulator=simulator,
            turns={role: getattr(player.model, "turns", ()) for role, player in players.items()},
            tokens=sum(player.model.tokens_used for player in players.values()),
        )

    cast.load()
    size = plan.group_size
    played = await asyncio.gather(*(one(group, at) for group in groups for at in range(size)))
    return [played[start : start + size] for start in range(0, len(played), size)]


def scored(groups: Groups) -> Groups:
    """Leave out the episodes that the machinery spoilt."""
    return [[one for one in group if one.reward is not None] for group in groups]


def rewards_of(groups: Groups) -> list[list[float]]:
    return [[one.reward for one in group if one.reward is not None] for group in groups]


def measure(groups: Groups) -> dict[str, Any]:
    rewards = rewards_of(groups)
    turns = [turn for group in scored(groups) for one in group for turn in one.turns[AGENT]]
    entropies = [entropy for turn in turns for entropy in turn.entropies]
    every = [one for group in groups for one in group]
    return {
        "reward": fmean(reward for group in rewards for reward in group),
        # A user may leave straight after the greeting, before the policy has written a token.
        "entropy": fmean(entropies) if entropies else None,
        "zero_variance_share": fmean(advantages(group) is None for group in rewards if group),
        "all_fail_share": fmean(max(group) < 1e-6 for group in rewards if group),
        "stop_reasons": dict(Counter(one.episode.stop_reason.value for one in every)),
        "simulators": {
            name: _against([one for one in every if one.simulator == name])
            for name in sorted({one.simulator for one in every})
        },
    }


def _against(rollouts: Sequence[Rollout]) -> dict[str, Any]:
    [rewards] = rewards_of([rollouts])
    return {
        "episodes": len(rollouts),
        "failed": len(rollouts) - len(rewards),
        "reward": fmean(rewards) if rewards else None,
    }


def why_it_failed(episode: Episode) -> str:
    return getattr(episode.events[-1], "detail", "") or episode.stop_reason.value

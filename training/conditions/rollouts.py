"""Plays one step's episodes, and sums them up."""

import asyncio
import random
from collections import Counter
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from study.common.files import derive_seed
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT, USER, Episode
from study.dialogue.model import ChatModel
from study.dialogue.play import Player, Prompted, play
from study.dialogue.task import Limits, Scenario, Task
from study.runs.conditions.self_training import SelfTraining
from study.simulators.fitted_player import as_simulator
from study.simulators.weights import Weights
from study.tasks import TASKS
from training.conditions.rewards import advantages
from training.model.tokens import Turn
from training.recipes.schema import Recipe
from training.sampling.model_router import ModelRouter


@dataclass(frozen=True)
class SimulatorSampler:
    """The players of one step."""

    recipe: Recipe
    models: ModelRouter
    step: int
    policy: Weights
    # By name: the frozen simulator, the ensemble, the trained simulator, or the pool.
    simulators: Mapping[str, Weights | Endpoint]

    def agent(self) -> Prompted:
        return Prompted(self.models.sampled(self.policy), self.recipe.rollouts.policy_decoding)

    def user(self, number: int, seed: int) -> tuple[str, Prompted]:
        """Return the simulator's name, and its player, for the run's `number`th episode."""
        method, rng = self.recipe.method, random.Random(derive_seed(seed, "cast"))
        name = method.pick(list(self.simulators), step=self.step, episode=number, rng=rng)
        model = self.models.connect(source := self.simulators[name])
        # A simulator that learns is not a listed one, so it always has the recipe's decoding.
        own = (one.decoding for one in self.recipe.training_members if one.name == name)
        decoding = next(own, None) or self.recipe.rollouts.simulator_decoding
        player = rng.choice(method.players(model, decoding))
        return name, as_simulator(player, source, seed)

    def load(self) -> None:
        """An adapter can't be loaded safely once its base model is busy."""
        for source in (self.policy, *self.simulators.values()):
            self.models.connect(source)


@dataclass(frozen=True)
class Rollout:
    episode: Episode
    # None when the machinery failed.
    reward: float | None
    simulator: str
    # By role. A hosted model has none.
    turns: Mapping[str, Sequence[Turn]]
    tokens: int

    @classmethod
    def of(
        cls, task: Task, episode: Episode, simulator: str, models: Mapping[str, ChatModel]
    ) -> "Rollout":
        return cls(
            episode,
            reward=None if episode.outcomes is None else task.reward(episode.outcomes),
            simulator=simulator,
            turns={role: getattr(model, "turns", ()) for role, model in models.items()},
            tokens=sum(model.tokens_used for model in models.values()),
        )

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


async def _play(sampler: SimulatorSampler, scenario: Scenario, number: int, seed: int) -> Rollout:
    """Play the run's `number`th episode."""
    recipe, agent = sampler.recipe, sampler.agent()
    task, method = TASKS[recipe.task], recipe.method
    if isinstance(method, SelfTraining):
        variants = list(method.variants(task).items())
        name, variant = variants[number % len(variants)]
        episode = await method.play(variant, scenario, agent, training_limits(recipe), seed)
        return Rollout.of(variant, episode, name, {AGENT: agent.model})
    name, user = sampler.user(number, seed)
    limits = training_limits(recipe, user)
    episode = await play(task, scenario, {AGENT: agent, USER: user}, limits=limits, seed=seed)
    return Rollout.of(task, episode, name, {AGENT: agent.model, USER: user.model})


async def roll_out(sampler: SimulatorSampler, groups: Sequence[int]) -> Groups:
    """Play the numbered groups of a step. None depends on which others are played with it."""
    recipe, plan, step = sampler.recipe, sampler.recipe.rollouts, sampler.step
    # Drawn without regard to the condition, so that all conditions meet the same scenarios.
    rng = random.Random(derive_seed(recipe.seed, "scenarios", step))
    scenarios = rng.choices(TASKS[recipe.task].scenarios("train"), k=plan.scenarios)

    def one(group: int, member: int) -> Awaitable[Rollout]:
        number = ((step - 1) * plan.scenarios + group) * plan.group_size + member
        return _play(
            sampler, scenarios[group], number, derive_seed(recipe.seed, step, group, member)
        )

    sampler.load()
    size = plan.group_size
    played = await asyncio.gather(*(one(group, at) for group in groups for at in range(size)))
    return [played[start : start + size] for start in range(0, len(played), size)]


def scored(groups: Groups) -> Groups:
    """Leave out the episodes that the machinery spoilt."""
    return [[one for one in group if one.reward is not None] for group in groups]


def rewards_of(groups: Groups) -> list[list[float]]:
    return [[one.reward for one in group if one.reward is not None] for group in groups]


def measure(groups: Groups, noise: float) -> dict[str, Any]:
    rewards = rewards_of(groups)
    turns = [turn for group in scored(groups) for one in group for turn in one.turns[AGENT]]
    entropies = [entropy for turn in turns for entropy in turn.entropies]
    every = [one for group in groups for one in group]
    return {
        "reward": fmean(reward for group in rewards for reward in group),
        # A user may leave straight after the greeting, before the policy has written a token.
        "entropy": fmean(entropies) if entropies else None,
        "zero_variance_share": fmean(advantages(own, noise) is None for own in rewards if own),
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

"""What is measured at a checkpoint: rewards from other simulators, and signs of collapse."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from statistics import fmean, variance
from typing import Any

from study.common.errors import UserError
from study.common.files import derive_seed
from study.dialogue.episode import AGENT, USER, Episode, Event, Said
from study.dialogue.model import ChatMessage, Choice, ModelError, Move
from study.dialogue.play import Player, Prompted, play
from study.dialogue.repetition import repetition, replies_of
from study.dialogue.task import Scenario
from study.dialogue.tools import ToolSpec
from study.runs import diagnostics
from study.runs.manifest import Diagnostics
from study.simulators.episodes import draw_scenarios
from study.simulators.fitted_player import as_simulator
from study.simulators.members import Member, Panel
from study.simulators.weights import Weights
from study.tasks import TASKS
from training.conditions.rollouts import SimulatorSampler, training_limits, why_it_failed
from training.trainer.process_group import ProcessGroup


@dataclass(frozen=True)
class _Reseeded:
    """A player with other seeds than the episode's, which the other side keeps."""

    player: Player
    salt: int

    @property
    def ends_chats(self) -> bool:
        return self.player.ends_chats

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        return await self.player.speak(messages, derive_seed(seed, self.salt))

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        return await self.player.act(messages, tools, derive_seed(seed, self.salt))

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        return await self.player.choose(messages, options, derive_seed(seed, self.salt))


class Evaluation:
    """Every checkpoint of every run meets the same scenarios and seeds."""

    def __init__(self, sampler: SimulatorSampler, processes: ProcessGroup) -> None:
        self.sampler, self.processes, self.recipe = sampler, processes, sampler.recipe
        self.task = TASKS[self.recipe.task]

    async def measure(self, panel: Panel, start: Weights) -> dict[str, Any]:
        """Return the fields of a `Checkpoint`."""
        self.sampler.load()
        selection = [
            await self._play_against(one) for one in panel.simulators if one.use == "selection"
        ]
        watched = panel.simulators if self.recipe.selection.watch_held_out else ()
        held_out = [await self._play_against(one) for one in watched if one.use == "held-out"]
        rewards = [self._rewards(episodes) for episodes in selection]
        squared_errors = [variance(own) / len(own) for own in rewards if len(own) > 1]
        replies = [self._replies(episode) for episodes in selection for episode in episodes]
        every = [reply for own in replies for reply in own]
        agent, simulator = await self._variance_split() or (None, None)
        return {
            "selection_reward": fmean(map(fmean, rewards)),
            "selection_error": math.sqrt(sum(squared_errors)) / len(rewards)
            if len(squared_errors) == len(rewards)
            else None,
            "failed_episodes": sum(
                one.outcomes is None for own in (*selection, *held_out) for one in own
            ),
            "held_out_reward": fmean(fmean(self._rewards(own)) for own in held_out)
            if held_out
            else None,
            "diagnostics": Diagnostics(
                **{f"distinct_{n}": diagnostics.distinct_ngrams(every, n) for n in (1, 2, 3)},
                self_similarity=diagnostics.self_similarity(replies),
                simulator_spread=await self._spread(start),
                agent_variance=agent,
                simulator_variance=simulator,
                **self._repetition(replies),
            ),
        }

    async def _play_against(self, member: Member) -> list[Episode]:
        count, terms = self.recipe.selection.episodes, self.recipe.evaluation_terms
        scenarios = draw_scenarios(self.task.scenarios("selection"), count)
        source = member.facing(self.recipe.condition).source

        async def one(index: int) -> Episode:
            models, seed = self.sampler.models, derive_seed(index)
            agent = Prompted(models.sampled(self.sampler.policy), terms.policy_decoding)
            plain = Prompted(models.connect(source), member.decoding or terms.simulator_decoding)
            user = as_simulator(plain, source, seed)
            is_short = self.recipe.selection.short_chats
            limits = training_limits(self.recipe, user) if is_short else self.task.limits
            players = {AGENT: agent, USER: user}
            return await play(self.task, scenarios[index], players, limits=limits, seed=seed)

        episodes = await self.processes.map(one, count)
        failed = [episode for episode in episodes if episode.outcomes is None]
        if 2 * len(failed) > count:
            raise UserError(
                f"The {member.use} simulator {member.name!r} failed {len(failed)} of {count} "
                f"episodes ({why_it_failed(failed[0])}). Put that right, then go on with --resume."
            )
        return episodes

    async def _variance_split(self) -> tuple[float, float] | None:
        plan = self.recipe.diagnostics
        scenarios = draw_scenarios(self.task.scenarios("train"), plan.scenarios)
        cells = list(product(range(plan.scenarios), range(plan.seeds), range(plan.seeds)))

        async def one(number: int) -> Episode:
            scenario, agent_seed, _ = cells[number]
            # The estimator takes the users as drawn at random, so an ensemble must not rotate.
            drawn = derive_seed("variance", number)
            _, user = self.sampler.user(drawn, drawn)
            seed = derive_seed("variance", scenario, agent_seed)
            players: dict[str, Player] = {
                AGENT: self.sampler.agent(),
                USER: _Reseeded(user, number),
            }
            limits = training_limits(self.recipe, user)
            return await play(self.task, scenarios[scenario], players, limits=limits, seed=seed)

        episodes = iter(await self.processes.map(one, len(cells)))
        seeds = range(plan.seeds)
        return diagnostics.variance_split(
            [[self._rewards([next(episodes) for _ in seeds]) for _ in seeds] for _ in scenarios]
        )

    async def _spread(self, start: Weights) -> float | None:
        scenario, count = self.task.scenarios("train")[0], self.recipe.diagnostics.replies
        history: list[Event] = []
        if count and self.task.roles[0] == AGENT:
            history.append(Said(AGENT, self.task.greeting or await self._opening(scenario, start)))

        async def one(number: int) -> str:
            seed = derive_seed("spread", number)
            _, user = self.sampler.user(number, seed)
            with suppress(ModelError):
                return await user.speak(self.task.view(scenario, history, USER), seed)
            return ""

        return diagnostics.spread([*filter(None, await self.processes.map(one, count))])

    async def _opening(self, scenario: Scenario, start: Weights) -> str:
        # The starting policy's likeliest words, so that the history never changes.
        greedy = self.recipe.rollouts.policy_decoding.model_copy(update={"temperature": 0})
        messages = self.task.view(scenario, [], AGENT)
        return await self.sampler.models.sampled(start).text(messages, greedy, 0)

    def _repetition(self, chats: Sequence[Sequence[str]]) -> dict[str, float]:
        # In a game of keyword moves, the same move may well be right again and again.
        if self.task.move_keywords or not (found := repetition(chats)).chats:
            return {}
        counts = {
            "looping": found.looping,
            "repeating": found.repeating,
            "repetitive": found.either,
        }
        return {name: count / found.chats for name, count in counts.items()}

    def _rewards(self, episodes: Sequence[Episode]) -> list[float]:
        return [self.task.reward(one.outcomes) for one in episodes if one.outcomes is not None]

    def _replies(self, episode: Episode) -> list[str]:
        # No model writes the greeting.
        return replies_of(episode.events[1:] if self.task.greeting else episode.events)

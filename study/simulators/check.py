"""Plays a simulator against a task's control agents, to see whether its reward is worth having."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, linear_regression
from typing import Literal, TypeVar, cast

from pydantic import ValidationError

from study.common.documents import Document
from study.common.errors import UserError
from study.common.files import derive_seed, digest, make_folder, write_text
from study.common.progress import Progress
from study.dialogue.controls import COMPETENT, ControlAgents, ScriptedAgent, lines_of
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT, USER, Episode, Said
from study.dialogue.fingerprint import describe, pool_digest
from study.dialogue.loop import conclude
from study.dialogue.model import ChatModel, Decoding, ModelError
from study.dialogue.play import Player, Prompted, decide, play
from study.dialogue.sent import omitted
from study.dialogue.task import Decide, End, Limits, Scenario, Task
from study.simulators.check_record import (
    LEAST_LEAD,
    LEAST_SLOPE,
    ControlScore,
    Following,
    SimulatorCheck,
    StatedAmount,
    Verdict,
)
from study.simulators.episodes import EPISODES_AT_ONCE, draw_scenarios
from study.simulators.fitted_player import as_simulator
from study.simulators.members import Member
from study.simulators.scores import Estimate
from study.simulators.weights import Weights
from study.stats.summaries import summarise

EPISODES = 16
# No interval rests on fewer wordings or episodes than this.
FEWEST = 4
# Within SIM2HUMAN_HOME.
CACHE_FOLDER = "checks"

T = TypeVar("T")
Connect = Callable[[Weights | Endpoint], ChatModel]
# The ways in which a simulator is prompted, which take turns.
Players = Callable[[ChatModel, Decoding], Sequence[Prompted]]
# One value for each episode's index. None is missing.
Values = Sequence[float | None]


class CheckChats(Document):
    format: Literal[1] = 1
    simulated: Literal[True] = True
    simulator: str
    # By control agent. The same index has the same scenario and seed for each.
    episodes: dict[str, list[Episode]]
    # By the amount stated, what was decided after each of the competent agent's chats.
    decisions: dict[float, list[float | None]]
    tokens: int

    @property
    def unscored(self) -> list[Episode]:
        return [one for own in self.episodes.values() for one in own if one.outcomes is None]


def has_controls(task: Task) -> bool:
    scenarios = task.scenarios("train")
    return bool(task.measures and scenarios and task.control_agents(scenarios[0]))


def limits_for(task: Task, controls: Iterable[ControlAgents]) -> Limits:
    """A chat ends with the longest script, since a user may never give up on a bad agent."""
    own, turns = task.limits, max(len(one) for agents in controls for one in _scripts(agents))
    most = min(max(turns, own.min_user_messages), own.max_user_messages)
    return replace(own, max_user_messages=most)


@dataclass(frozen=True)
class Check:
    task: Task
    member: Member
    decoding: Decoding
    episodes: int = EPISODES
    seed: int = 0
    # Those of a run's condition, such as verbalized sampling. None is the plain prompt.
    players: Players | None = None

    async def play(self, connect: Connect, progress: Progress, home: Path) -> CheckChats:
        """Play the chats, unless these very weights have played them on this machine before."""
        weights = self.member.weights
        # Only a pinned model is sure to be the same next time. A fitted one's words may be those
        # of people, which must go when it is deleted.
        if not (weights and weights.revision) or self.member.fit:
            return await self._play(connect, progress)
        path = home / CACHE_FOLDER / f"{self._key}.json"
        with suppress(FileNotFoundError, ValidationError):
            return self._scored_again(CheckChats.model_validate_json(path.read_bytes()))
        chats = await self._play(connect, progress)
        if not chats.unscored:
            make_folder(path.parent)
            write_text(path, chats.model_dump_json())
        return chats

    def judge(self, chats: CheckChats) -> SimulatorCheck:
        controls = [self._score(agent, chats) for agent in self._controls[0]]
        verdict: Verdict = "passed"
        if any(one.is_beaten is False for one in controls):
            verdict = "failed"
        elif any(one.is_beaten is None for one in controls[1:]):
            verdict = "inconclusive"
        return SimulatorCheck(
            simulator=self.member.name,
            use=self.member.use,
            verdict=verdict,
            episodes=self.episodes,
            seed=self.seed,
            decoding=self.decoding,
            not_sent=tuple(omitted(self.member.endpoint)),
            manner=self._settings[0].manner,
            unit="wordings" if self._wordings >= FEWEST else "episodes",
            controls_sha256=self._controls_sha256,
            controls=tuple(controls),
            following=self._following(chats.decisions) if chats.decisions else None,
            failures=Counter(one.stop_reason.value for one in chats.unscored),
            tokens=chats.tokens,
        )

    @cached_property
    def scenarios(self) -> list[Scenario]:
        return draw_scenarios(self.task.scenarios("train"), self.episodes)

    @cached_property
    def _controls(self) -> list[ControlAgents]:
        found = [self.task.control_agents(scenario) for scenario in self.scenarios]
        for agents in found:
            is_whole = all(agents.values()) and all(
                script and not isinstance(script, str) for script in _scripts(agents)
            )
            names = list(agents)
            if not (is_whole and names[:1] == [COMPETENT] and names[1:] and names == [*found[0]]):
                raise UserError(
                    f"The control agents of the task {self.task.name!r} can't be used. Give every "
                    f"scenario the same names, with {COMPETENT!r} first and at least one other, "
                    "and give each name a list of scripts, each a list of lines."
                )
        return found

    @cached_property
    def _wordings(self) -> int:
        return max(map(len, self._controls[0].values()))

    @cached_property
    def _controls_sha256(self) -> str:
        scripts = [
            {name: [[*map(asdict, lines_of(one))] for one in own] for name, own in agents.items()}
            for agents in self._controls
        ]
        return digest([scripts, list(self.task.stated_decisions().items())])

    @property
    def _key(self) -> str:
        met = [[*map(asdict, self.scenarios)], pool_digest(self.task, self.scenarios)]
        terms = [self.decoding.model_dump(), self.seed, self._controls_sha256]
        terms += [repr(one) for one in self._settings if one.manner]
        return digest([describe(self.task), self.member.identity, met, terms])

    def _players(self, model: ChatModel) -> Sequence[Prompted]:
        if self.players:
            return self.players(model, self.decoding)
        return [Prompted(model, self.decoding)]

    @property
    def _settings(self) -> Sequence[Prompted]:
        """The players without a model, on which their settings don't depend."""
        return self._players(cast("ChatModel", None))

    def _wording(self, index: int) -> int:
        # Each round starts one further on, so that no wording keeps meeting one kind of scenario.
        return sum(divmod(index, self._wordings)) % self._wordings

    async def _play(self, connect: Connect, progress: Progress) -> CheckChats:
        task, source, indices = self.task, self.member.source, range(self.episodes)
        statements = task.stated_decisions() if task.amount else {}
        total, done = self.episodes * (len(self._controls[0]) + len(statements)), 0
        room, model = asyncio.Semaphore(EPISODES_AT_ONCE), connect(source)
        limits, label = limits_for(task, self._controls), f"Checking {self.member.name}"

        async def counted(work: Callable[..., Awaitable[T]], *arguments: object) -> T:
            nonlocal done
            async with room:
                result = await work(*arguments)
            progress(label, done := done + 1, total)
            return result

        def user(index: int) -> tuple[Player, int]:
            seed = derive_seed("check", self.seed, index)
            players = self._players(model)
            return as_simulator(players[index % len(players)], source, seed), seed

        async def chat(agent: str, index: int) -> Episode:
            scripts, (simulator, seed) = self._controls[index][agent], user(index)
            script = scripts[self._wording(index) % len(scripts)]
            players = {AGENT: ScriptedAgent(script), USER: simulator}
            return await play(task, self.scenarios[index], players, limits=limits, seed=seed)

        async def decision(wordings: Sequence[str], index: int) -> float | None:
            played = episodes[COMPETENT][index].events
            own = [
                at for at, one in enumerate(played) if isinstance(one, Said) and one.role == USER
            ]
            if own and task.amount:
                stated = Said(USER, wordings[self._wording(index) % len(wordings)])
                events, turn = [*played[: own[-1]], stated], Decide(USER, task.amount)
                with suppress(ModelError):
                    made = await decide(task, self.scenarios[index], events, turn, *user(index))
                    return made.value if made.expected is None else made.expected
            return None

        progress(label, 0, total)
        episodes: dict[str, list[Episode]] = {}
        decisions: dict[float, list[float | None]] = {}
        for agent in self._controls[0]:
            episodes[agent] = await asyncio.gather(*(counted(chat, agent, at) for at in indices))
            # Straight away, while a local model still has these chats in its cache.
            for amount, words in statements.items() if agent == COMPETENT else ():
                asked = (counted(decision, words, at) for at in indices)
                decisions[amount] = await asyncio.gather(*asked)
        return CheckChats(
            simulator=self.member.name,
            episodes=episodes,
            decisions=decisions,
            tokens=model.tokens_used,
        )

    def _scored_again(self, chats: CheckChats) -> CheckChats:
        """No hash covers a task's scoring code, which may have been put right since."""
        episodes = {
            agent: [
                conclude(self.task, scenario, one.events, End(one.stop_reason))
                for scenario, one in zip(self.scenarios, own, strict=True)
            ]
            for agent, own in chats.episodes.items()
        }
        return chats.model_copy(update={"simulator": self.member.name, "episodes": episodes})

    def _score(self, agent: str, chats: CheckChats) -> ControlScore:
        def rewards(name: str) -> Values:
            scored = (one.outcomes for one in chats.episodes[name])
            return [None if one is None else self.task.reward(one) for one in scored]

        own, outcomes = rewards(agent), [one.outcomes or {} for one in chats.episodes[agent]]
        score = ControlScore(
            agent=agent,
            missing=own.count(None),
            reward=self._estimate(own, 0, 1),
            outcomes={
                name: self._estimate([one.get(name) for one in outcomes], of.minimum, of.maximum)
                for name, of in self.task.measures.items()
            },
        )
        if agent == COMPETENT:
            return score
        pairs = zip(rewards(COMPETENT), own, strict=True)
        leads = [None if best is None or other is None else best - other for best, other in pairs]
        verdict = {"lead": self._estimate(leads, -1, 1)}
        return score.model_copy(update=verdict | {"is_beaten": self._clears(leads, LEAST_LEAD)})

    def _following(self, decisions: Mapping[float, Values]) -> Following:
        assert self.task.amount
        scale, slopes = (self.task.amount.minimum, self.task.amount.maximum), []
        for row in zip(*decisions.values(), strict=True):
            is_whole = None not in row
            slopes.append(linear_regression([*decisions], row).slope if is_whole else None)
        return Following(
            amounts=tuple(
                StatedAmount(stated=amount, decided=self._estimate(decisions[amount], *scale))
                for amount in sorted(decisions)
            ),
            slope=self._estimate(slopes),
            follows=self._clears(slopes, LEAST_SLOPE),
        )

    def _clears(self, values: Values, least: float) -> bool | None:
        """Whether the mean is that much and surely above zero. None if too much is missing."""
        found = self._estimate(values)
        if found.mean is None or 2 * found.n < len(values) or len(self._units(values)) < FEWEST - 1:
            return None
        # Values that are all the same have no interval.
        return found.mean >= least and (found.ci_low is None or found.ci_low > 0)

    def _units(self, values: Values) -> list[float]:
        """Episodes that share a wording are not independent, so each wording counts once."""
        units: dict[int, list[float]] = {}
        for index, value in enumerate(values):
            if value is not None:
                unit = self._wording(index) if self._wordings >= FEWEST else index
                units.setdefault(unit, []).append(value)
        return [*map(fmean, units.values())]

    def _estimate(
        self, values: Values, minimum: float | None = None, maximum: float | None = None
    ) -> Estimate:
        summary = summarise(self._units(values), minimum=minimum, maximum=maximum)
        return Estimate(**asdict(summary) | {"n": sum(one is not None for one in values)})


def _scripts(agents: ControlAgents) -> Iterable[Sequence[object]]:
    return (script for wordings in agents.values() for script in wordings)

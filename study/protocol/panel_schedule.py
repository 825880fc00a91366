"""The episodes that a plan asks of its panel, and how each is played."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from study.dialogue.client import Connections, RemoteModel, Reply
from study.dialogue.endpoint import Endpoint, local_endpoint
from study.dialogue.episode import Decided, Episode
from study.dialogue.model import ChatMessage, Decoding, ModelError, Move, storable
from study.dialogue.task import Scenario
from study.dialogue.tools import ToolSpec
from study.protocol.randomisation import checkpoint
from study.protocol.resolved import ResolvedProtocol, ServedArm
from study.simulators.episodes import episode_key, play_episode
from study.simulators.members import Member, dialect_mark
from study.simulators.players import Prompted


@dataclass(frozen=True)
class Fixture:
    """One episode that the panel owes."""

    key: str
    arm: ServedArm
    checkpoint: int
    member: Member
    index: int
    scenario: Scenario

    def accepts(self, arm_model: str | None) -> bool:
        """A key holds only a hosted arm's alias, which may since stand for another snapshot."""
        served = self.arm.checkpoints[self.checkpoint]
        return served.weights is not None or served.reported_model in (None, arm_model)


@dataclass(frozen=True)
class Attempt:
    episode: Episode
    # Of both sides.
    tokens: int
    # The names that the servers answered with.
    arm_model: str | None = None
    simulator_model: str | None = None


def schedule(plan: ResolvedProtocol) -> list[Fixture]:
    """Arms and simulators take turns, so that a panel that is cut short is still balanced."""
    if (panel := plan.panel) is None:
        return []
    scenarios = plan.panel_scenarios
    grounds = [plan.task.grounds(scenario) for scenario in scenarios]
    terms = {
        arm.name: panel.model_copy(update={"policy_decoding": arm.decoding}) for arm in plan.arms
    }
    fixtures = []
    for index, member, arm in product(range(plan.panel_episodes), panel.simulators, plan.arms):
        turn = index % len(scenarios)
        drawn = checkpoint(
            seed=str(panel.seed),
            stratum="",
            slot=index,
            arms=["panel"],
            block_repeats=1,
            count=len(arm.checkpoints),
        )
        key = episode_key(
            description=plan.task_description,
            panel=terms[arm.name],
            policy=_policy(arm, drawn),
            member=member.facing(arm.description),
            index=index,
            scenario=scenarios[turn],
            grounds=grounds[turn],
        )
        fixtures.append(Fixture(key, arm, drawn, member, index, scenarios[turn]))
    return fixtures


def _policy(arm: ServedArm, number: int) -> str:
    served = arm.checkpoints[number]
    hosted = None if served.weights else arm.endpoint
    return served.identity + dialect_mark(hosted) + (arm.prompt or "")


async def play_fixture(
    checked: ResolvedProtocol, fixture: Fixture, connections: Connections, local_url: str | None
) -> Attempt:
    """`checked` comes from the preflight, and so has the name that each arm must answer with."""
    assert checked.panel
    arm, source = checked.arm(fixture.arm.name), fixture.member.source
    if not isinstance(source, Endpoint):
        assert local_url
        source = local_endpoint(local_url, source.name)
    name = arm.checkpoints[fixture.checkpoint].reported_model
    agent = _Named(connections, arm.address(fixture.checkpoint, local_url), expected=name)
    user = _Named(connections, source)
    episode, tokens = await play_episode(
        checked.task,
        fixture.scenario,
        _AsServed(agent, arm.decoding, arm),
        user,
        panel=checked.panel,
        member=fixture.member.facing(arm.description),
        index=fixture.index,
        limits=checked.limits,
    )
    return Attempt(episode, tokens, name, ", ".join(sorted(user.names)) or None)


def objective_outcomes(
    plan: ResolvedProtocol, fixture: Fixture, episode: Episode
) -> dict[str, float | None]:
    task, expected = plan.task, episode.outcomes or {}
    drawn = expected
    # A simulator that would give $0.40 on average sometimes gives $1, so a threshold needs a draw.
    if expected and any(isinstance(event, Decided) for event in episode.events):
        events = [
            replace(event, expected=None) if isinstance(event, Decided) else event
            for event in episode.events
        ]
        drawn = task.score(fixture.scenario, events, episode.stop_reason)
    return {
        outcome.name: outcome.value(expected if outcome.at_least is None else drawn)
        for outcome in plan.protocol.outcomes
        if outcome.source_name in task.measures
    }


@dataclass
class _Named(RemoteModel):
    expected: str | None = None
    names: set[str] = field(default_factory=set)

    async def reply(
        self, messages: Sequence[ChatMessage], decoding: Decoding, **options: Any
    ) -> Reply:
        reply = await super().reply(messages, decoding, **options)
        if reply.model:
            if self.expected not in (None, reply.model):
                raise ModelError("another model answered than at the preflight")
            self.names.add(storable(str(reply.model)))
        return reply


@dataclass(frozen=True)
class _AsServed(Prompted):
    arm: ServedArm

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        return await super().speak(self.arm.instructed(messages), seed)

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        return await super().act(self.arm.instructed(messages), tools, seed)

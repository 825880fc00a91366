"""The episodes that a plan asks of its panel, and how each is played."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product

from study.dialogue.endpoint import Endpoint, local_endpoint
from study.dialogue.episode import Decided, Episode
from study.dialogue.model import ChatMessage, ChatModel, Move
from study.dialogue.task import Scenario
from study.dialogue.tools import ToolSpec
from study.protocol.plan import Plan, ServedArm
from study.protocol.randomisation import checkpoint
from study.simulators.episodes import episode_key, play_episode
from study.simulators.members import Member
from study.simulators.prompted import Prompted


@dataclass(frozen=True)
class Fixture:
    """One episode that the panel owes."""

    key: str
    arm: ServedArm
    checkpoint: int
    member: Member
    index: int
    scenario: Scenario


def schedule(plan: Plan) -> list[Fixture]:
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
            policy=arm.checkpoints[drawn].identity + (arm.prompt or ""),
            member=member,
            index=index,
            scenario=scenarios[turn],
            grounds=grounds[turn],
        )
        fixtures.append(Fixture(key, arm, drawn, member, index, scenarios[turn]))
    return fixtures


async def play_fixture(
    plan: Plan, fixture: Fixture, connect: Callable[[Endpoint], ChatModel], local_url: str | None
) -> tuple[Episode, int]:
    """Return the episode, and the tokens that both sides used."""
    assert plan.panel
    arm, source = fixture.arm, fixture.member.source
    if not isinstance(source, Endpoint):
        assert local_url
        source = local_endpoint(local_url, source.name)
    agent = _AsServed(connect(arm.address(fixture.checkpoint, local_url)), arm.decoding, arm)
    return await play_episode(
        plan.task,
        fixture.scenario,
        agent,
        connect(source),
        panel=plan.panel,
        index=fixture.index,
        limits=plan.limits,
    )


def objective_outcomes(plan: Plan, fixture: Fixture, episode: Episode) -> dict[str, float | None]:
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


@dataclass(frozen=True)
class _AsServed(Prompted):
    arm: ServedArm

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        return await super().speak(self.arm.instructed(messages), seed)

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        return await super().act(self.arm.instructed(messages), tools, seed)

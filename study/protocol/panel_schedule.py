"""A study's arms as the policies that meet its panel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from study.dialogue.client import Connections, RemoteModel, Reply
from study.dialogue.endpoint import Endpoint, local_endpoint
from study.dialogue.episode import AGENT, USER, Decided, Episode
from study.dialogue.model import ChatMessage, Decoding, ModelError, storable
from study.dialogue.usage import Usage
from study.protocol.randomisation import checkpoint
from study.protocol.resolved import ResolvedProtocol, ServedArm, ServedCheckpoint
from study.simulators.episodes import PlannedEpisode, draw_scenarios, schedule
from study.simulators.members import dialect_mark


@dataclass(frozen=True)
class ArmPolicy:
    arm: ServedArm
    checkpoint: int

    @property
    def served(self) -> ServedCheckpoint:
        return self.arm.checkpoints[self.checkpoint]

    @property
    def identity(self) -> str:
        endpoint = self.arm.endpoint
        if endpoint and self.served.weights:
            # Known weights are one model on any kind of server, unless their requests differ.
            endpoint = endpoint.model_copy(update={"dialect": "vllm"})
        return self.served.identity + dialect_mark(endpoint) + (self.arm.prompt or "")

    @property
    def condition(self) -> str:
        return self.arm.description

    @property
    def decoding(self) -> Decoding:
        return self.arm.decoding

    def accepts(self, arm_model: str | None) -> bool:
        """A key holds only a hosted arm's alias, which may since stand for another snapshot."""
        return self.served.weights is not None or self.served.reported_model in (None, arm_model)


ArmEpisode = PlannedEpisode[ArmPolicy]


@dataclass(frozen=True)
class Attempt:
    episode: Episode
    # Of both sides.
    tokens: int
    # The names that the servers answered with.
    arm_model: str | None = None
    simulator_model: str | None = None


def study_schedule(plan: ResolvedProtocol) -> list[ArmEpisode]:
    if (panel := plan.panel) is None:
        return []

    def drawn(arm: ServedArm, index: int) -> ArmPolicy:
        seed, count = str(panel.seed), len(arm.checkpoints)
        number = checkpoint(
            seed=seed, stratum="", slot=index, arms=["panel"], block_repeats=1, count=count
        )
        return ArmPolicy(arm, number)

    scenarios = draw_scenarios(plan.panel_scenarios, plan.panel_episodes)
    return schedule(
        plan.task,
        plan.task_description,
        panel,
        scenarios,
        lambda index: [drawn(arm, index) for arm in plan.arms],
    )


async def play_as_served(
    checked: ResolvedProtocol,
    planned: ArmEpisode,
    connections: Connections,
    local_url: str | None,
    on_usage: Callable[[str, str, Usage], None],
) -> Attempt:
    """`checked` comes from the preflight, and so has the name that each arm must answer with.

    `on_usage` is told the role and the name of whoever made each request.
    """
    assert checked.panel
    arm, number = checked.arm(planned.policy.arm.name), planned.policy.checkpoint
    if not isinstance(source := planned.member.source, Endpoint):
        assert local_url
        source = local_endpoint(local_url, source.name)
    name = arm.checkpoints[number].reported_model
    agent = _Served(connections, arm.address(number, local_url), arm=arm, expected=name)
    user = _Served(connections, source)
    agent.on_usage = partial(on_usage, AGENT, arm.name)
    user.on_usage = partial(on_usage, USER, planned.member.name)
    episode, tokens = await planned.play(
        checked.task, checked.panel, checked.limits, agent=agent, user=user
    )
    return Attempt(episode, tokens, name, ", ".join(sorted(user.names)) or None)


def objective_outcomes(
    plan: ResolvedProtocol, planned: ArmEpisode, episode: Episode
) -> dict[str, float | None]:
    task, expected = plan.task, episode.outcomes or {}
    drawn = expected
    # A simulator that would give $0.40 on average sometimes gives $1, so a threshold needs a draw.
    if expected and any(isinstance(event, Decided) for event in episode.events):
        events = [
            replace(event, expected=None) if isinstance(event, Decided) else event
            for event in episode.events
        ]
        drawn = task.score(planned.scenario, events, episode.stop_reason)
    return {
        outcome.name: outcome.value(expected if outcome.at_least is None else drawn)
        for outcome in plan.protocol.outcomes
        if outcome.source_name in task.measures
    }


@dataclass
class _Served(RemoteModel):
    """Sends an arm's own prompt, and notes the names that the server answers with."""

    arm: ServedArm | None = None
    expected: str | None = None
    names: set[str] = field(default_factory=set)

    async def reply(
        self, messages: Sequence[ChatMessage], decoding: Decoding, **options: Any
    ) -> Reply:
        messages = self.arm.instructed(messages) if self.arm else messages
        reply = await super().reply(messages, decoding, **options)
        if reply.model:
            if self.expected not in (None, reply.model):
                raise ModelError("another model answered than at the preflight")
            self.names.add(storable(str(reply.model)))
        return reply

"""A protocol with everything that it points to pinned down. This is what gets registered."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import fmean
from typing import Any, Literal, Self

from pydantic import Field

from study.common.documents import Document
from study.common.errors import UserError
from study.common.files import canonical_json, digest
from study.dialogue.endpoint import Endpoint, local_endpoint
from study.dialogue.episode import AGENT, Event
from study.dialogue.fingerprint import describe
from study.dialogue.model import ChatMessage, Decoding
from study.dialogue.sent import Decoded
from study.dialogue.task import Limits, Scenario, Task
from study.dialogue.tools import Tool, spec
from study.protocol.declared import Declared
from study.protocol.functions import Function
from study.protocol.outcomes import Outcome
from study.protocol.placeholders import TASK_PROMPT
from study.protocol.schema import Arm, Protocol
from study.simulators.members import Panel, Use
from study.simulators.weights import Weights


class ServedCheckpoint(Document):
    # Names the model in the keys of the panel's episodes. It stays when only a server moves.
    identity: str
    # What the endpoint called its model at registration.
    reported_model: str | None = None
    # A hosted model has none of the rest.
    weights: Weights | None = None
    step: int | None = None
    # Of the run's record, which the study keeps, and of its panel.
    run_sha256: str | None = None
    panel_sha256: str | None = None
    # The simulators that trained or selected it, by lineage.
    seen: dict[str, Use] = Field(default_factory=dict)


class ServedArm(Decoded):
    name: str
    decoding: Decoding
    # One for each of its runs, or one for a hosted model.
    checkpoints: tuple[ServedCheckpoint, ...]
    # None when the local model server runs the weights.
    endpoint: Endpoint | None
    # None for the task's own.
    prompt: str | None = None
    condition: str | None = None
    # With one, `endpoint` has a placeholder for the function server's address.
    function: Function | None = Field(None, exclude_if=lambda given: not given)

    @property
    def description(self) -> str:
        """What a simulator that is fitted with the `policy` control is told of it."""
        return self.condition or self.name

    def address(self, checkpoint: int, local_url: str | None = None) -> Endpoint:
        """Say where to ask for a checkpoint, counted from 0."""
        if self.endpoint:
            suffix = f"-{checkpoint + 1}" if checkpoint else ""
            return self.endpoint.model_copy(update={"model": self.endpoint.model + suffix})
        assert local_url
        return local_endpoint(local_url, self.checkpoints[checkpoint].identity)

    def as_served_in(self, later: "ResolvedProtocol") -> Self:
        """Follow this arm's model to wherever an amendment has moved it."""
        identities = [one.identity for one in self.checkpoints]
        for arm in later.arms:
            if arm.name == self.name and [one.identity for one in arm.checkpoints] == identities:
                place = {"endpoint": arm.endpoint, "function": arm.function}
                return self if arm is self else self.model_copy(update=place)
        return self

    def instructed(self, messages: Sequence[ChatMessage]) -> list[ChatMessage]:
        """Put this arm's own prompt, if it has one, in place of the task's."""
        system, *rest = messages
        prompt = (self.prompt or TASK_PROMPT).replace(TASK_PROMPT, system["content"])
        return [ChatMessage(role="system", content=prompt), *rest]

    def reported_as(self, models: Sequence[str | None]) -> Self:
        checkpoints = tuple(
            one.model_copy(update={"reported_model": model})
            for one, model in zip(self.checkpoints, models, strict=True)
        )
        return self.model_copy(update={"checkpoints": checkpoints})


def model_at(arm: Arm | ServedArm) -> tuple[str, str] | None:
    """Return the server and the model that an arm asks for, unless it runs here."""
    endpoint = arm.served_at if isinstance(arm, Arm) else arm.endpoint
    return (endpoint.url, endpoint.model) if endpoint else None


class PinnedScenario(Document):
    id: str
    brief: str
    # The agent's prompt and tools for it.
    agent_sha256: str
    # The data and the criteria that it is scored on.
    grounds_sha256: str

    @classmethod
    def of(cls, task: Task, scenario: Scenario) -> Self:
        return cls(
            id=scenario.id,
            brief=scenario.brief,
            agent_sha256=_agent_digest(task.prompt(AGENT, scenario), tuple(task.tools(scenario))),
            grounds_sha256=digest(task.grounds(scenario)),
        )


@lru_cache(maxsize=256)
def _agent_digest(prompt: str, tools: tuple[Tool, ...]) -> str:
    return digest([prompt, [spec(tool) for tool in tools]])


class ResolvedProtocol(Document):
    format: Literal[1] = 1
    protocol: Protocol
    task_description: dict[str, Any]
    arms: tuple[ServedArm, ...]
    scenarios: tuple[PinnedScenario, ...] = ()
    # Each arm meets it with its own decoding, so its `policy_decoding` is not used.
    panel: Panel | None = None
    # Who the panel plays, where people come as themselves.
    personas: tuple[Scenario, ...] = ()
    # The first trained arm's, which supplies what the protocol's own panel leaves out.
    run_panel: Panel | None = None
    seed_sha256: str = ""
    # The local model that plays the participants in a rehearsal.
    rehearsal_model: Weights
    rehearsal_decoding: Decoding | None = Field(None, exclude_if=lambda one: one is None)

    @property
    def task(self) -> Task:
        return self.protocol.loaded_task

    @property
    def limits(self) -> Limits:
        """As registered, so that a later version reads the records as they were made."""
        return Limits(**self.task_description["limits"])

    @property
    def local_models(self) -> list[str]:
        return [one.identity for arm in self.arms if not arm.endpoint for one in arm.checkpoints]

    @property
    def panel_scenarios(self) -> Sequence[Scenario]:
        return self.personas or self.pool

    @property
    def panel_episodes(self) -> int:
        """For each arm and simulator: enough to meet every scenario and every checkpoint."""
        if self.panel is None:
            return 0
        checkpoints = (len(arm.checkpoints) for arm in self.arms)
        return max(self.panel.episodes, len(self.panel_scenarios), *checkpoints)

    @property
    def task_has_changed(self) -> bool:
        try:
            same = digest(self.task_description) == digest(describe(self.task))
            return not (same and self.scenarios == self._pinned_again())
        except UserError:
            return True

    @property
    def pool(self) -> list[Scenario]:
        return [Scenario(one.id, one.brief) for one in self.scenarios] or self.protocol.draw_pool()

    def require_same_data(self) -> None:
        """On other data, the recorded calls would silently earn other scores."""
        for was, now in zip(self.scenarios, self._pinned_again(), strict=True):
            if was.grounds_sha256 != now.grounds_sha256:
                raise UserError(
                    f"The data behind the scenario {was.id!r} are not those that this study was "
                    "run on. Restore them, or point SIM2HUMAN_DATA to that copy."
                )

    def do_nothing(self, outcome: Outcome, rows: Sequence[Mapping[str, Any]]) -> float | None:
        """Return what an idle agent would score on the scenarios of those who have the outcome."""
        met = [
            row["scenario"] for row in rows if row["included"] and row.get(outcome.name) is not None
        ]
        floors = {
            name: outcome.value(self.task.do_nothing(self.scenario(name)))
            for name in set(met) or [scenario.id for scenario in self.pool]
        }
        values = [floors[name] for name in met or floors]
        known = [value for value in values if value is not None]
        return fmean(known) if known else None

    def rehearsed_by(self, simulator: Weights) -> Self:
        if simulator.fit:
            simulator.fit.check_task(self.protocol.task)
        return self.model_copy(update={"rehearsal_model": simulator.without_path()})

    def arm(self, name: str) -> ServedArm:
        return next(arm for arm in self.arms if arm.name == name)

    def declared(self, arm: str) -> Declared | None:
        return next(one.declared for one in self.protocol.arms if one.name == arm)

    def scenario(self, name: str) -> Scenario:
        return next(one for one in self.pool if one.id == name)

    def agent_view(self, arm: str, scenario: str, events: Sequence[Event]) -> list[ChatMessage]:
        return self.arm(arm).instructed(self.task.view(self.scenario(scenario), events, AGENT))

    def canonical(self) -> str:
        return canonical_json(self.model_dump(mode="json"))

    def _pinned_again(self) -> tuple[PinnedScenario, ...]:
        return tuple(
            PinnedScenario.of(self.task, Scenario(one.id, one.brief)) for one in self.scenarios
        )


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

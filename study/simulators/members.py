"""Who sits on a panel, and the terms on which every policy meets them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from study.common.documents import Document, Faults, Label, Name, Text, repeated
from study.common.errors import UserError
from study.common.files import canonical_json, digest
from study.dialogue.endpoint import CAPS_AND_PRICES, Endpoint
from study.dialogue.model import Decoding
from study.dialogue.sent import LEFT_OUT, Decoded, never_sent, omitted, or_send
from study.simulators.fit_record import AGENT_KEY, Fit, written
from study.simulators.weights import Weights

Use = Literal["training", "selection", "held-out"]
_USES = {
    "held-out": "Held out: no arm has met it",
    "training": "An arm was trained with it",
    "selection": "It chose an arm's checkpoint",
}

_ONLY_FITTED = "only a fitted simulator can be steered. Remove `steer`."


def dialect_mark(endpoint: Endpoint | None) -> str:
    return endpoint.request_mark if endpoint else ""


# The keys of a member that say how its server is reached, and not who answers.
HOW_REACHED = {"endpoint": {"timeout_seconds", "api_key_env", "key_header", *CAPS_AND_PRICES}}


class Member(Decoded):
    name: Annotated[Name, Label("Name")]
    family: Annotated[Name, Label("Model family", "Such as qwen or gpt.")]
    use: Annotated[Use, Label("Use", options=_USES)]
    weights: Weights | None = None
    endpoint: Endpoint | None = None
    # Unset, it is the `simulator_decoding` of wherever it plays.
    decoding: Decoding | None = Field(None, exclude_if=lambda decoding: decoding is None)
    # What a fitted simulator is told in every episode, in place of a draw.
    steer: Annotated[
        dict[Name, Text],
        Label("Steer", "For a fitted simulator. One on each line, such as mood = negative."),
    ] = Field(default_factory=dict, exclude_if=lambda steer: not steer)

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.weights is None) == (self.endpoint is None):
            raise ValueError("give either `weights` (a local model) or `endpoint`, and not both.")
        if self.steer and self.weights is None:
            raise ValueError(_ONLY_FITTED)
        if faults := never_sent(self.decoding, self.endpoint):
            raise Faults(faults)
        return self

    def shared_decoding_fault(self, shared: Decoding) -> str | None:
        """Say so if a value that was chosen for all simulators would not reach this one."""
        for key in omitted(None if self.decoding else self.endpoint):
            if self.endpoint and getattr(shared, key) != getattr(Decoding(), key):
                return (
                    f"`simulator_decoding` sets {key}, and for {self.name!r} "
                    f"{LEFT_OUT.format(key)} Give it its own `decoding`, with only `max_tokens`, "
                    f"{or_send(self.endpoint, key)}"
                )
        return None

    @property
    def fit(self) -> Fit | None:
        fit = self.weights and self.weights.fit
        return fit.steered(fit.steer | self.steer) if fit else None

    @property
    def source(self) -> Weights | Endpoint:
        source = self.weights or self.endpoint
        assert source
        return source.model_copy(update={"fit": self.fit}) if self.fit else source

    def located(self, folder: Path) -> Self:
        """Return this member with its adapter found and checked."""
        found = self.model_copy(update={"weights": self.weights and self.weights.located(folder)})
        found.check_steer()
        return found

    def check_task(self, task: str) -> None:
        if self.fit:
            self.fit.check_task(task)

    def check_steer(self) -> None:
        if self.fit:
            self.fit.check_steer(self.steer)
        elif self.steer:
            raise UserError(f"The simulator {self.name!r}: {_ONLY_FITTED}")

    def facing(self, agent: str) -> Self:
        """Describe the agent to a simulator whose control asks for that, unless it is steered."""
        if self.fit is None or self.fit.control != "policy":
            return self
        return self.model_copy(update={"steer": {AGENT_KEY: agent} | self.steer})

    @property
    def identity(self) -> str:
        own = canonical_json(self.model_dump()["decoding"]) if self.decoding else ""
        return self._model + dialect_mark(self.endpoint) + own

    def twin_among(self, others: Sequence["Member"]) -> "Member | None":
        """One model under two names would count as two simulators."""
        return next((one for one in others if one._model == self._model), None)

    @property
    def _model(self) -> str:
        source = self.source
        if isinstance(source, Weights):
            return source.name + written(self.steer)
        return f"{source.url} {source.model}"

    @property
    def lineage(self) -> tuple[str, str | None]:
        """Alike for every revision of a model, since another revision is not an unseen user."""
        source = self.source
        if isinstance(source, Weights):
            return source.base.lower(), source.sha256 or source.adapter
        return source.url, source.model

    @property
    def lineage_key(self) -> str:
        return digest(self.lineage)[:24]


class PanelTerms(Document):
    episodes: int = Field(40, ge=2, le=100_000)
    seed: int = 0
    # Also what an arm uses unless its protocol says otherwise.
    policy_decoding: Decoding = Decoding()
    simulator_decoding: Decoding = Decoding()


class Panel(PanelTerms):
    format: Literal[1] = 1
    simulators: tuple[Member, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if name := repeated([member.name for member in self.simulators]):
            raise ValueError(f"two simulators are named {name!r}. Rename one.")
        for member in self.simulators:
            if fault := member.shared_decoding_fault(self.simulator_decoding):
                raise ValueError(fault)
        return self

    @property
    def sha256(self) -> str:
        members = [(member.name, member.use, member.identity) for member in self.simulators]
        return digest([self.model_dump(exclude={"simulators"}), members])

    def is_same_choice(self, other: "Panel") -> bool:
        """Whether the two differ at most in how their servers are reached."""
        reach = {"simulators": {"__all__": HOW_REACHED}}
        return self.model_dump(exclude=reach) == other.model_dump(exclude=reach)

    def matches(self, other: "Panel") -> bool:
        """Whether scores from the two can be compared."""
        return self.sha256 == other.sha256

    def located(self, folder: Path) -> Self:
        """Return this panel ready to play, having checked every adapter and key."""
        for member in self.simulators:
            if member.endpoint:
                member.endpoint.api_key()
        members = tuple(member.located(folder) for member in self.simulators)
        return self.model_copy(update={"simulators": members})

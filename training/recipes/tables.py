"""The tables of a recipe, each checked by itself."""

from typing import Literal, Self

from pydantic import Field, model_validator

from study.common.documents import Document, Name, Text
from study.dialogue.endpoint import Address, Endpoint, KeyName
from study.dialogue.model import Decoding
from study.dialogue.task import Task
from study.runs.manifest import SimulatorReward
from study.simulators.check import EPISODES, FEWEST
from study.simulators.members import Member, PanelTerms
from study.simulators.weights import Weights


class Shape(Document):
    """A dense model's sizes, under the names that its config.json gives them."""

    num_hidden_layers: int = Field(ge=1)
    hidden_size: int = Field(ge=1)
    intermediate_size: int = Field(ge=1)
    num_attention_heads: int = Field(ge=1)
    num_key_value_heads: int = Field(ge=1)
    head_dim: int = Field(ge=1)
    vocab_size: int = Field(ge=1)
    tie_word_embeddings: bool


class Model(Document):
    base: Text
    revision: Text | None = None
    family: Name
    # Lets a dry run estimate memory on a machine that lacks the model.
    shape: Shape | None = None

    @property
    def weights(self) -> Weights:
        return Weights(base=self.base, revision=self.revision)

    def is_base_of(self, weights: Weights) -> bool:
        return (weights.base, weights.revision) == (self.base, self.revision)


class Lora(Document):
    rank: int = Field(8, ge=1, le=512)
    alpha: int = Field(16, ge=1)
    modules: tuple[Name, ...] = Field(min_length=1)
    top_layers: int | None = Field(None, ge=1)


class WarmStart(Document):
    corpus: Literal["p4g", "toy", "toy-impulsive", "toy-blunt", "toy-hesitant", "solutions", "none"]
    # Positions in one fixed shuffle of the corpus, so that two warm starts can be kept apart.
    first_dialogue: int = Field(0, ge=0)
    dialogues: int = Field(0, ge=0)
    # With `p4g`: learn from chats that are made by rule from its phrases, not from its own.
    lessons: bool = Field(False, exclude_if=lambda lessons: not lessons)
    dialogues_a_step: int = Field(2, ge=1)
    learning_rate: float = Field(1e-3, gt=0)
    lora: Lora

    @property
    def span(self) -> range:
        return range(self.first_dialogue, self.first_dialogue + self.dialogues)

    @property
    def has_lessons(self) -> bool:
        return self.lessons and self.corpus == "p4g"

    @property
    def corpus_task(self) -> str | None:
        """The task whose dialogues the corpus holds, unless it suits any."""
        return None if self.corpus in ("solutions", "none") else "persuasion"

    def teaches_the_user(self, task: Task) -> bool:
        """A cooperative task's solutions have every player's moves."""
        return bool(self.corpus_task) or (self.corpus == "solutions" and task.is_cooperative)

    def overlaps(self, other: "WarmStart") -> bool:
        ours, theirs = self.span, other.span
        shared = max(ours.start, theirs.start) < min(ours.stop, theirs.stop)
        return shared and self.corpus == other.corpus

    @model_validator(mode="after")
    def _has_dialogues(self) -> Self:
        if self.corpus != "none" and not self.dialogues:
            raise ValueError('set `dialogues` to 1 or more, or use corpus = "none".')
        return self


class Rollouts(Document):
    scenarios: int = Field(16, ge=1)
    group_size: int = Field(8, ge=2)
    # Fewer than the task's own number makes a step cheaper. The panel always uses the task's.
    # Where the user chooses when to leave, this is the most messages that it may send.
    exchanges: int | None = Field(None, ge=1)
    policy_decoding: Decoding = Decoding()
    simulator_decoding: Decoding = Decoding()

    @model_validator(mode="after")
    def _samples_from_the_whole_distribution(self) -> Self:
        for decoding in (self.policy_decoding, self.simulator_decoding):
            if decoding.temperature == 0 or decoding.top_p != 1:
                raise ValueError(
                    "the gradient needs unbiased samples. Use a temperature above 0 and top_p = 1."
                )
        return self


class Update(Document):
    steps: int = Field(ge=1)
    learning_rate: float = Field(gt=0)
    clip_below: float = Field(0.2, gt=0, lt=1)
    clip_above: float = Field(0.28, gt=0)
    kl: float = Field(0.005, ge=0)
    weight_decay: float = Field(0, ge=0, exclude_if=lambda decay: not decay)
    # A group whose rewards all lie within this of each other gives no gradient.
    noise: float = Field(0, ge=0, lt=1, exclude_if=lambda noise: not noise)
    passes: int = Field(1, ge=1)
    importance_cap: float = Field(2.0, ge=1)
    micro_batch_tokens: int = Field(640, ge=1)
    recompute: bool = False


class Vllm(Document):
    """A vLLM server for the policy's base model, which can read the run's folder."""

    url: Address
    api_key_env: KeyName | None = None
    # The longest wait for a reply, or for the server to come back.
    timeout_seconds: float = Field(600, gt=0, le=3600)
    # The most tokens in a prompt and its reply. Unset, it is whatever the server takes.
    context: int | None = Field(None, ge=2)

    def endpoint(self, model: str) -> Endpoint:
        return Endpoint(model=model, **self.model_dump(exclude={"context"}))


class SimulatorUpdate(Document):
    """How a co-trained simulator learns."""

    # Whose weights the trained simulator begins with: the policy's, or the frozen simulator's.
    start: Literal["policy", "simulator"] = Field("policy", exclude_if=lambda one: one == "policy")
    # Unset, it is `curriculum` for a task that succeeds or fails, and otherwise `adversarial`.
    reward: SimulatorReward | None = None
    # Unset, they are the policy's.
    learning_rate: float | None = Field(None, gt=0)
    kl: float | None = Field(None, ge=0)


class SingleAgentEval(Document):
    """The evaluation of one agent with one library, after a run of question answering."""

    # Of each corpus. 0 turns it off.
    questions: int = Field(200, ge=0)


class Selection(Document):
    every: int = Field(16, ge=1)
    episodes: int = Field(16, ge=2)
    watch_held_out: bool = True
    # Use training's length and decoding in place of the panel's. It is cheaper, and hides loops.
    short_chats: bool = False


class CheckPlan(Document):
    """The check of the run's simulators against the task's control agents."""

    # With each control agent. 0 turns the check off.
    episodes: int = Field(EPISODES, ge=0, le=10_000)
    # Whether the selection and held-out simulators are checked too. They never stop a run.
    panel: bool = True
    allow_failure: bool = False

    @model_validator(mode="after")
    def _has_enough_episodes(self) -> Self:
        if 0 < self.episodes < FEWEST:
            raise ValueError(f"set `episodes` to {FEWEST} or more, or to 0 for no check.")
        return self


class Probes(Document):
    """The extra episodes and replies that the diagnostics take at each checkpoint."""

    scenarios: int = Field(4, ge=0)
    # Each scenario is played with this many of the agent's seeds, by as many of the simulator's.
    seeds: int = Field(3, ge=2)
    replies: int = Field(16, ge=0)


class RecipeMember(Member):
    warm_start: WarmStart | None = None

    @property
    def origin(self) -> tuple[str, str | None, WarmStart | None]:
        """A model is the same user in any revision, and at any address."""
        if self.endpoint:
            return self.endpoint.model.lower(), None, None
        return *self.lineage, self.warm_start

    @model_validator(mode="after")
    def _warm_start_needs_a_bare_model(self) -> Self:
        if self.warm_start and (self.weights is None or self.weights.adapter):
            raise ValueError("`warm_start` needs `weights` with a base model and no adapter.")
        return self


class TrainingMember(RecipeMember):
    use: Literal["training"] = "training"


class RecipePanel(PanelTerms):
    simulators: tuple[RecipeMember, ...]

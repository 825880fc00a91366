"""What a training condition must tell the recipe, the trainer, the estimate and the receipt."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, NamedTuple

from study.common.documents import Document
from study.dialogue.episode import AGENT, USER
from study.dialogue.model import ChatModel, Decoding
from study.dialogue.play import Prompted
from study.dialogue.task import Task
from study.runs.manifest import Manifest
from study.runs.record import Unknown

NOT_IN_THE_RECIPE = Unknown("the run's recipe does not say")


@dataclass(frozen=True)
class Description:
    """A receipt's words for how a run differs from `single`. None means that it does not."""

    # Added to the end of the simulator's prompt.
    prompt_line: str | Unknown | None = None
    personas: list[str] | Unknown | None = None
    # How a reply is drawn.
    sampling: str | Unknown | None = None
    # When the simulator's weights change.
    update_schedule: str | Unknown | None = None
    # How several frozen simulators share the episodes.
    rotation: str | Unknown | None = None
    # Which snapshots of a trained simulator are kept and played.
    pool_rule: str | Unknown | None = None


class OnlyFor(NamedTuple):
    task: type[Task]
    # As in "this condition is for question answering".
    label: str


class Condition(Document):
    """A way of training. The defaults train against one frozen, plainly prompted simulator.

    A subclass's fields are its settings, which a recipe gives in the table that `table` names.
    """

    name: ClassVar[str]
    table: ClassVar[str | None] = None
    only_for: ClassVar[OnlyFor | None] = None
    trains_policy: ClassVar[bool] = True
    # Who plays the user in training. A co-trained simulator learns as [co_training] says.
    user: ClassVar[Literal["frozen", "co-trained", "policy"] | None] = "frozen"
    # Whether the recipe's [[ensemble]] joins the frozen simulator.
    uses_ensemble: ClassVar[bool] = False
    # The parts that the policy writes in an episode. The estimate counts its tokens by these.
    policy_parts: ClassVar[tuple[str, ...]] = (AGENT,)
    # Whether a co-trained simulator plays as snapshots: see `pool_size` and `joins_pool`.
    has_pool: ClassVar[bool] = False
    # Override `describe` if the words depend on the settings.
    description: ClassVar[Description] = Description()

    @classmethod
    def has_user(cls) -> bool:
        """Whether any model writes the user's part in training."""
        return USER in cls.policy_parts if cls.user == "policy" else cls.user is not None

    @classmethod
    def optional_tables(cls) -> set[str]:
        """Name the recipe's tables that it reads, apart from those that every condition does."""
        is_read = {
            "simulator": cls.user == "frozen",
            "ensemble": cls.uses_ensemble,
            "co_training": cls.user == "co-trained",
            cls.table: True,
        }
        return {table for table, read in is_read.items() if table and read}

    def check(self, *, steps: int) -> None:
        """Raise a ValueError if the settings don't suit a run of this length."""

    def pick(self, names: Sequence[str], *, step: int, episode: int, rng: random.Random) -> str:
        """Choose an episode's simulator. Steps count from 1, and the run's episodes from 0.

        The estimate assumes that each simulator plays an equal share of a run.
        """
        return names[episode % len(names)]

    def players(self, model: ChatModel, decoding: Decoding) -> Sequence[Prompted]:
        """List the ways to prompt a simulator. Episodes draw one; the estimate sizes the first."""
        return [Prompted(model, decoding)]

    @property
    def pool_size(self) -> int:
        """How many of the latest snapshots stay in the pool."""
        return 0

    def joins_pool(self, step: int) -> bool:
        """Whether a snapshot is taken after this step. One is always taken at the start."""
        return False

    @classmethod
    def describe(cls, settings: Mapping[str, Any], manifest: Manifest) -> Description:
        """`settings` is the table as the run recorded it, so it may lack keys or be damaged."""
        return cls.description


class UnknownCondition(Condition):
    """Stands for a recorded condition that this version lacks. No recipe can name it."""

    user = None

    @classmethod
    def describe(cls, settings: Mapping[str, Any], manifest: Manifest) -> Description:
        why = Unknown(f"this sim2human does not know the condition {manifest.condition!r}")
        return Description(**{field.name: why for field in fields(Description)})

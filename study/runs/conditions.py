"""Which of a recipe's tables each condition trains by. Any other table is read by them all."""

from typing import Literal, get_args

WithASimulator = Literal[
    "base", "single", "persona", "ensemble", "verbalized", "co-training", "population"
]
# For question answering, where the base is in-context learning.
SelfTrained = Literal["self-play", "deanonymised", "action-supervision"]
Condition = Literal[WithASimulator, SelfTrained]

WITH_A_SIMULATOR: tuple[Condition, ...] = get_args(WithASimulator)
SELF_TRAINED: tuple[Condition, ...] = get_args(SelfTrained)
CONDITIONS = (*WITH_A_SIMULATOR, *SELF_TRAINED)
TRAIN_A_SIMULATOR: tuple[Condition, ...] = ("co-training", "population")


MEET_THE_FROZEN_SIMULATOR: tuple[Condition, ...] = ("single", "persona", "ensemble", "verbalized")

READERS: dict[str, tuple[Condition, ...]] = {
    "simulator": MEET_THE_FROZEN_SIMULATOR,
    "persona": ("persona",),
    "ensemble": ("ensemble",),
    "verbalized": ("verbalized",),
    "co_training": TRAIN_A_SIMULATOR,
    "population": ("population",),
    "self_training": SELF_TRAINED,
}


def reads(condition: str, table: str) -> bool:
    """A condition from a later version may read anything."""
    return table not in READERS or condition in READERS[table] or condition not in CONDITIONS

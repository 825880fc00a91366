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

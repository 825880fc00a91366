from typing import Literal, get_args

Condition = Literal[
    "base", "single", "persona", "ensemble", "verbalized", "co-training", "population"
]
CONDITIONS: tuple[Condition, ...] = get_args(Condition)
TRAIN_A_SIMULATOR: tuple[Condition, ...] = ("co-training", "population")

"""The sign that a policy is learning its simulator's habits, and not the task."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Any

from study.runs.manifest import Checkpoint

# One step's reward is noisy, so a checkpoint is judged by the steps that led up to it.
WINDOW_STEPS = 4
# Some entropy is lost in any learning.
ENTROPY_FALL = 0.2

Line = Mapping[str, Any]


@dataclass(frozen=True)
class Collapse:
    since_step: int
    step: int
    # Each is a value at the earlier checkpoint, and at the later.
    reward: tuple[float, float]
    selection_reward: tuple[float, float]
    entropy: tuple[float, float]

    def __str__(self) -> str:
        def change(pair: tuple[float, float]) -> str:
            return f"from {pair[0]:.3f} to {pair[1]:.3f}"

        return (
            f"Between steps {self.since_step} and {self.step}, the training reward rose "
            f"{change(self.reward)}, while the selection reward fell "
            f"{change(self.selection_reward)} and entropy fell {change(self.entropy)}."
        )


def collapses(checkpoints: Sequence[Checkpoint], metrics: Sequence[Line]) -> list[Collapse]:
    """Return one for each checkpoint that has collapsed since some earlier one."""
    found = []
    for index, later in enumerate(checkpoints):
        signs = [one for earlier in checkpoints[:index] if (one := _sign(earlier, later, metrics))]
        if signs:
            found.append(max(signs, key=lambda one: one.selection_reward[0]))
    return found


def _sign(earlier: Checkpoint, later: Checkpoint, metrics: Sequence[Line]) -> Collapse | None:
    if earlier.selection_reward is None or later.selection_reward is None:
        return None
    rewards = [_around(one.step, metrics, "reward") for one in (earlier, later)]
    entropies = [_around(one.step, metrics, "entropy") for one in (earlier, later)]
    if not all([*rewards, *entropies]):
        return None
    sign = Collapse(
        earlier.step,
        later.step,
        reward=(fmean(rewards[0]), fmean(rewards[1])),
        selection_reward=(earlier.selection_reward, later.selection_reward),
        entropy=(fmean(entropies[0]), fmean(entropies[1])),
    )
    # A change counts once it passes its own standard error.
    reward_error = math.sqrt(sum(variance(own) / len(own) for own in rewards if len(own) > 1))
    selection_error = math.hypot(earlier.selection_error or 0, later.selection_error or 0)
    collapsed = (
        sign.reward[1] - sign.reward[0] > reward_error
        and earlier.selection_reward - later.selection_reward > selection_error
        and sign.entropy[1] < (1 - ENTROPY_FALL) * sign.entropy[0]
    )
    return sign if collapsed else None


def _around(step: int, metrics: Sequence[Line], key: str) -> list[float]:
    # No step led up to the start, so the first few stand in for it.
    last = step or WINDOW_STEPS
    lines = (line for line in metrics if last - WINDOW_STEPS < line["step"] <= last)
    return [line[key] for line in lines if line.get(key) is not None]

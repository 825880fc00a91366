"""The sign that a policy is learning its simulator's habits, and not the task."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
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


@dataclass(frozen=True)
class _State:
    step: int
    reward: float
    reward_error: float
    selection: float
    selection_error: float
    entropy: float


def collapses(checkpoints: Sequence[Checkpoint], metrics: Sequence[Line]) -> list[Collapse]:
    """Return one for each checkpoint that has collapsed since some earlier one."""
    states = [state for one in checkpoints if (state := _state_at(one, metrics))]
    found = []
    for index, later in enumerate(states):
        if signs := [sign for earlier in states[:index] if (sign := _sign(earlier, later))]:
            found.append(max(signs, key=lambda one: one.selection_reward[0]))
    return found


def _state_at(checkpoint: Checkpoint, metrics: Sequence[Line]) -> _State | None:
    # No step led up to the start, so the first few stand in for it.
    last = checkpoint.step or WINDOW_STEPS
    lines = [line for line in metrics if last - WINDOW_STEPS < line["step"] <= last]
    rewards, entropies = (
        [line[key] for line in lines if line.get(key) is not None] for key in ("reward", "entropy")
    )
    if checkpoint.selection_reward is None or not rewards or not entropies:
        return None
    return _State(
        checkpoint.step,
        reward=fmean(rewards),
        reward_error=stdev(rewards) / math.sqrt(len(rewards)) if len(rewards) > 1 else 0,
        selection=checkpoint.selection_reward,
        selection_error=checkpoint.selection_error or 0,
        entropy=fmean(entropies),
    )


def _sign(then: _State, now: _State) -> Collapse | None:
    # A change counts once it passes its own standard error.
    if (
        now.reward - then.reward > math.hypot(then.reward_error, now.reward_error)
        and then.selection - now.selection > math.hypot(then.selection_error, now.selection_error)
        and now.entropy < (1 - ENTROPY_FALL) * then.entropy
    ):
        return Collapse(
            then.step,
            now.step,
            reward=(then.reward, now.reward),
            selection_reward=(then.selection, now.selection),
            entropy=(then.entropy, now.entropy),
        )
    return None

"""From the policy's rewards to each role's advantages."""

import math
from collections.abc import Sequence
from statistics import fmean, pvariance, stdev

from study.runs.manifest import SimulatorReward

# Keeps rounding noise between near-equal rewards from being blown up into a full-size signal.
SPREAD_FLOOR = 1e-4
# The variance of a scenario that the policy solves half of the time.
BEST_VARIANCE = 0.25
CURRICULUM_WIDTH = 0.02

Rewards = Sequence[Sequence[float]]
# By group, and then by episode. None is a group that has nothing to teach.
Advantages = list[list[float] | None]


def advantages(rewards: Sequence[float], noise: float = 0) -> list[float] | None:
    """Return z-scores, or None if the rewards are all alike, but for `noise`."""
    if len(rewards) < 2 or max(rewards) - min(rewards) < max(noise, 1e-6):
        return None
    mean, spread = fmean(rewards), stdev(rewards)
    return [(reward - mean) / (spread + SPREAD_FLOOR) for reward in rewards]


def simulator_rewards(kind: SimulatorReward, policy: Rewards) -> Rewards:
    match kind:
        case "adversarial":
            return [[1 - reward for reward in group] for group in policy]
        case "cooperative":
            return policy
        case "curriculum":
            return [[_curriculum(group) for _ in group] for group in policy]


def simulator_advantages(kind: SimulatorReward, policy: Rewards, noise: float = 0) -> Advantages:
    own = simulator_rewards(kind, policy)
    if kind != "curriculum":
        return [advantages(group, noise) for group in own]
    # A whole group has one reward, so groups are compared. One episode has no variance to show.
    measured = {number: group[0] for number, group in enumerate(own) if len(group) > 1}
    scores = dict(zip(measured, advantages([*measured.values()]) or (), strict=False))
    return [
        [scores[number]] * len(group) if number in scores else None
        for number, group in enumerate(own)
    ]


def _curriculum(rewards: Sequence[float]) -> float:
    return math.exp(-((pvariance(rewards) - BEST_VARIANCE) ** 2) / CURRICULUM_WIDTH)

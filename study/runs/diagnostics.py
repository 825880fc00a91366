"""How varied a policy and its simulator are, and whether the policy is collapsing."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from statistics import fmean, stdev, variance
from typing import Any

from study.dialogue.repetition import MOST_REPETITIVE
from study.runs.manifest import Checkpoint

# One step's reward is noisy, so a checkpoint is judged by the steps that led up to it.
WINDOW_STEPS = 4
# Some entropy is lost in any learning.
ENTROPY_FALL = 0.2

Line = Mapping[str, Any]


def distinct_ngrams(replies: Sequence[str], n: int) -> float | None:
    """The share of all the replies' n-grams of words that are different."""
    grams = [
        tuple(words[start : start + n])
        for words in map(_words, replies)
        for start in range(len(words) - n + 1)
    ]
    return len(set(grams)) / len(grams) if grams else None


def self_similarity(episodes: Sequence[Sequence[str]]) -> float | None:
    """The mean Jaccard overlap of word pairs between two episodes' replies."""
    # The ends of a reply count as words, so that a reply of one word has pairs too.
    pairs = [
        {pair for reply in replies for pair in pairwise(["", *_words(reply), ""])}
        for replies in episodes
        if replies
    ]
    overlaps = [len(one & other) / len(one | other) for one, other in combinations(pairs, 2)]
    return fmean(overlaps) if overlaps else None


def spread(replies: Sequence[str]) -> float | None:
    """One less the share of the commonest reply, whatever its case and punctuation."""
    if len(replies) < 2:
        return None
    return 1 - max(Counter(tuple(_words(reply)) for reply in replies).values()) / len(replies)


def variance_split(scenarios: Sequence[Sequence[Sequence[float]]]) -> tuple[float, float] | None:
    """Return the reward variance within a scenario that is the agent's, and the simulator's.

    Rewards are given by scenario, then by the agent's seed, and then by the simulator's. These
    are the components of a one-way random-effects model, pooled over the scenarios.
    """
    between, within = [], []
    for by_agent in scenarios:
        if len(cells := [cell for cell in by_agent if len(cell) > 1]) > 1:
            within.append(fmean(map(variance, cells)))
            # The agent's means differ partly because each has only a few of the simulator's draws.
            noise = fmean(variance(cell) / len(cell) for cell in cells)
            between.append(variance(map(fmean, cells)) - noise)
    return (max(0.0, fmean(between)), fmean(within)) if within else None


def _words(text: str) -> list[str]:
    return re.findall(r"\w+(?:['’]\w+)*", text.casefold())


@dataclass(frozen=True)
class Collapse:
    """A checkpoint that exploits its simulator, or that loops and repeats, or both."""

    since_step: int
    step: int
    # If it exploits its simulator, each is a value at the earlier checkpoint, and at the later.
    reward: tuple[float, float] | None = None
    selection_reward: tuple[float, float] | None = None
    entropy: tuple[float, float] | None = None
    # The share of its chats that loop or repeat, if that is too many.
    repetitive: float | None = None

    def __str__(self) -> str:
        def change(pair: tuple[float, float]) -> str:
            return f"from {pair[0]:.3f} to {pair[1]:.3f}"

        signs = []
        if self.reward and self.selection_reward and self.entropy:
            signs.append(
                f"Between steps {self.since_step} and {self.step}, the training reward rose "
                f"{change(self.reward)}, while the selection reward fell "
                f"{change(self.selection_reward)} and entropy fell {change(self.entropy)}."
            )
        if self.repetitive:
            signs.append(
                f"At step {self.step}, the policy loops or repeats itself in "
                f"{self.repetitive:.0%} of its chats."
            )
        return " ".join(signs)


@dataclass(frozen=True)
class _State:
    step: int
    reward: float
    reward_error: float
    selection: float
    selection_error: float
    entropy: float


def collapses(
    checkpoints: Sequence[Checkpoint],
    metrics: Sequence[Line],
    on_panel: Mapping[int, float] | None = None,
) -> list[Collapse]:
    """Return one for each trained checkpoint that has collapsed.

    `on_panel` has, by step, the repetitive share of a checkpoint whose evaluation recorded none.
    """
    states = [state for one in checkpoints if (state := _state_at(one, metrics))]
    found: dict[int, Collapse] = {}
    for index, later in enumerate(states):
        best_first = sorted(states[:index], key=lambda one: -one.selection)
        if sign := next(filter(None, (_sign(earlier, later) for earlier in best_first)), None):
            found[later.step] = sign
    for one in checkpoints:
        share = (on_panel or {}).get(one.step, one.repetitive)
        if one.step and _is_too_many(share):
            sign = found.get(one.step, Collapse(one.step, one.step))
            found[one.step] = replace(sign, repetitive=share)
    return [found[step] for step in sorted(found)]


def is_barred(checkpoint: Checkpoint) -> bool:
    return _is_too_many(checkpoint.repetitive)


def selected(checkpoints: Sequence[Checkpoint]) -> Checkpoint:
    """Choose the best that is not barred. If all are, choose the one that repeats least."""

    def merit(one: Checkpoint) -> tuple[float, float, int]:
        return -(one.repetitive or 0) if is_barred(one) else 0, one.selection_reward or 0, one.step

    # The starting point is a condition of its own, so a trained run never falls back to it.
    return max(checkpoints[1:], key=merit)


def _is_too_many(share: float | None) -> bool:
    return share is not None and share > MOST_REPETITIVE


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

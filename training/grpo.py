"""The GRPO objective, and one update with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev

import torch
from torch import Tensor

from training.backbone import Backbone
from training.logprobs import completion_logprobs, micro_batches
from training.recipes.schema import Update
from training.sampling.programs import Turn
from training.supervised import take_step

# Keeps rounding noise between near-equal rewards from being blown up into a full-size signal.
SPREAD_FLOOR = 1e-4


@dataclass(frozen=True)
class Attempt:
    """One role's part in one episode."""

    turns: Sequence[Turn]
    reward: float


def advantages(rewards: Sequence[float]) -> list[float] | None:
    """Return z-scores within a group, or None if the group has nothing to teach."""
    if len(rewards) < 2 or max(rewards) - min(rewards) < 1e-6:
        return None
    mean, spread = fmean(rewards), stdev(rewards)
    return [(reward - mean) / (spread + SPREAD_FLOOR) for reward in rewards]


def token_losses(
    *, logprobs: Tensor, sampled: Tensor, reference: Tensor, advantage: Tensor, update: Update
) -> tuple[Tensor, Tensor]:
    """Return each token's loss, and its estimate of the KL divergence from the reference."""
    ratio = (logprobs - sampled).exp()
    clipped = ratio.clamp(1 - update.clip_below, 1 + update.clip_above)
    kl = (reference - logprobs).exp() - (reference - logprobs) - 1
    return -torch.minimum(ratio * advantage, clipped * advantage) + update.kl * kl, kl


class Learner:
    """One adapter that learns from its own tokens and its own rewards."""

    def __init__(
        self,
        backbone: Backbone,
        adapter: str,
        *,
        reference: str,
        temperature: float,
        update: Update,
    ) -> None:
        self.backbone = backbone
        self.adapter = adapter
        self.reference = reference
        self.temperature = temperature
        self.update = update
        self.weights = backbone.trainable(adapter)
        self.optimiser = torch.optim.Adam(
            self.weights.values(), update.learning_rate, betas=(0.9, 0.98)
        )

    def learn(self, groups: Sequence[Sequence[Attempt]]) -> float | None:
        """Update the adapter. Return its KL before the update, or None if nothing was learnt."""
        first_kl = self.add_gradient(groups)
        if first_kl is not None:
            for later_pass in range(self.update.passes):
                if later_pass:
                    self.add_gradient(groups)
                take_step(self.optimiser, list(self.weights.values()))
        return first_kl

    def add_gradient(self, groups: Sequence[Sequence[Attempt]]) -> float | None:
        step_tokens = count_tokens(groups)
        turns: list[Turn] = []
        weights: list[float] = []
        for group in groups:
            if scores := advantages([attempt.reward for attempt in group]):
                for attempt, score in zip(group, scores, strict=True):
                    turns += attempt.turns
                    weights += [score] * len(attempt.turns)

        divergences: list[float] = []
        device = self.backbone.device
        for indices in micro_batches(turns, self.update.micro_batch_tokens):
            batch = [turns[index] for index in indices]
            with torch.no_grad():
                reference = self._logprobs(self.reference, batch)
            sampled = [logprob for turn in batch for logprob in turn.logprobs]
            advantage = [weights[index] for index in indices for _ in turns[index].completion]
            losses, kl = token_losses(
                logprobs=self._logprobs(self.adapter, batch),
                sampled=torch.tensor(sampled, device=device),
                reference=reference,
                advantage=torch.tensor(advantage, device=device),
                update=self.update,
            )
            (losses.sum() / step_tokens).backward()
            divergences += kl.tolist()
        return fmean(divergences) if divergences else None

    def state(self) -> dict[str, object]:
        return {"weights": self.weights, "optimiser": self.optimiser.state_dict()}

    @torch.no_grad()
    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        for path, weight in self.weights.items():
            weight.copy_(state["weights"][path])
        self.optimiser.load_state_dict(state["optimiser"])

    def _logprobs(self, adapter: str, turns: Sequence[Turn]) -> Tensor:
        return completion_logprobs(self.backbone, adapter, turns, temperature=self.temperature)


def count_tokens(groups: Sequence[Sequence[Attempt]]) -> int:
    return sum(len(turn.completion) for group in groups for one in group for turn in one.turns)

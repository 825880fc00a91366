"""The GRPO objective, and one update with it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from study.common.errors import UserError
from training.model.backbone import Backbone
from training.model.logprobs import logprobs_beside_reference, micro_batches
from training.model.supervised import LOWER_THE_RATE, take_step
from training.model.tokens import Turn
from training.recipes.tables import Update
from training.trainer.process_group import ProcessGroup


@dataclass(frozen=True)
class Trajectory:
    """One role's part in one episode."""

    turns: Sequence[Turn]
    # None in a group that has nothing to teach. Its tokens still count towards the step's.
    advantage: float | None


@dataclass(frozen=True)
class UpdateStats:
    """What an update found before it moved the weights. Each is a mean over tokens."""

    kl: float
    # How far the sampler's log-probabilities were from the learner's.
    sampler_gap: float


def token_losses(
    *,
    logprobs: Tensor,
    before: Tensor,
    sampled: Tensor,
    reference: Tensor,
    advantage: Tensor,
    update: Update,
) -> tuple[Tensor, Tensor]:
    """Return each token's loss, and its estimate of the KL divergence from the reference."""
    ratio = (logprobs - before).exp()
    clipped = ratio.clamp(1 - update.clip_below, 1 + update.clip_above)
    # An older snapshot, or another engine, drew the token with another probability than ours.
    importance = (before - sampled).exp().clamp(max=update.importance_cap)
    gain = importance * torch.minimum(ratio * advantage, clipped * advantage)
    kl = importance * ((reference - logprobs).exp() - (reference - logprobs) - 1)
    return update.kl * kl - gain, kl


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
        processes: ProcessGroup,
    ) -> None:
        self.backbone = backbone
        self.adapter = adapter
        self.reference = reference
        self.temperature = temperature
        self.update = update
        self.processes = processes
        self.weights = backbone.trainable(adapter)
        self.optimiser = torch.optim.AdamW(
            self.weights.values(),
            update.learning_rate,
            betas=(0.9, 0.98),
            weight_decay=update.weight_decay,
        )

    def learn(self, trajectories: Sequence[Trajectory]) -> UpdateStats | None:
        """Update the adapter from each process's own trajectories, unless none of them teaches."""
        before: list[Tensor] = []
        if stats := self.add_gradient(trajectories, before):
            for later_pass in range(self.update.passes):
                if later_pass:
                    self.add_gradient(trajectories, before)
                take_step(self.optimiser, list(self.weights.values()))
            # Checkpoints are in 16 bits.
            if not all(weight.half().isfinite().all() for weight in self.weights.values()):
                raise UserError(f"The weights are not finite. {LOWER_THE_RATE}")
        return stats

    def add_gradient(
        self, trajectories: Sequence[Trajectory], before: list[Tensor]
    ) -> UpdateStats | None:
        """`before` has each micro-batch's log-probabilities, and the first pass fills it."""
        taught = [(turn, one.advantage) for one in trajectories for turn in one.turns]
        turns = [turn for turn, advantage in taught if advantage is not None]
        scores = [advantage for _, advantage in taught if advantage is not None]
        counts = [sum(len(turn.completion) for turn in turns), count_tokens(trajectories)]
        taught_tokens, step_tokens = self.processes.sum(torch.tensor(counts)).tolist()
        if not taught_tokens:
            return None

        device = self.backbone.device
        sums = torch.zeros(3, device=device)
        for number, indices in enumerate(micro_batches(turns, self.update.micro_batch_tokens)):
            batch = [turns[index] for index in indices]
            logprobs, reference = logprobs_beside_reference(
                self.backbone,
                self.adapter,
                self.reference,
                batch,
                temperature=self.temperature,
                recompute=self.update.recompute,
            )
            if number == len(before):
                before.append(logprobs.detach())
            sampled = torch.tensor([one for turn in batch for one in turn.logprobs], device=device)
            advantage = [scores[index] for index in indices for _ in turns[index].completion]
            losses, kl = token_losses(
                logprobs=logprobs,
                before=before[number],
                sampled=sampled,
                reference=reference,
                advantage=torch.tensor(advantage, device=device),
                update=self.update,
            )
            (losses.sum() / step_tokens).backward()
            sums += torch.stack([losses, kl, (before[number] - sampled).abs()]).detach().sum(1)

        means = self.processes.sum(sums) / taught_tokens
        if not means.isfinite().all():
            raise UserError(f"The loss is not finite. {LOWER_THE_RATE}")
        self._sum_gradients()
        return UpdateStats(*means[1:].tolist())

    def state(self) -> dict[str, object]:
        return {"weights": self.weights, "optimiser": self.optimiser.state_dict()}

    @torch.no_grad()
    def restore(self, state: dict[str, dict[str, Tensor]]) -> None:
        for path, weight in self.weights.items():
            weight.copy_(state["weights"][path])
        self.optimiser.load_state_dict(state["optimiser"])

    def _sum_gradients(self) -> None:
        weights = list(self.weights.values())
        # A process whose groups taught nothing still takes part.
        own = [torch.zeros_like(one) if one.grad is None else one.grad for one in weights]
        total = self.processes.sum(torch.cat([grad.flatten() for grad in own]))
        for weight, part in zip(weights, total.split([one.numel() for one in own]), strict=True):
            weight.grad = part.view_as(weight)


def count_tokens(trajectories: Sequence[Trajectory]) -> int:
    return sum(len(turn.completion) for one in trajectories for turn in one.turns)

import math
import random
from dataclasses import replace

import pytest
import torch
from datasets import Dataset
from scipy.stats import entropy
from transformers import AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from study.common.errors import UserError
from tests.support.plain_models import plain_logprobs, plain_model
from training.conditions.rewards import advantages
from training.model.backbone import Backbone
from training.model.logprobs import micro_batches
from training.model.tokens import Turn
from training.recipes.tables import Update
from training.trainer import grpo
from training.trainer.grpo import Learner, Trajectory
from training.trainer.process_group import ProcessGroup

pytestmark = pytest.mark.usefixtures("full_precision")

TEMPERATURE = 0.7
UPDATE = Update(steps=1, learning_rate=1e-3, kl=0.04, micro_batch_tokens=40)
REWARDS = [[0.0, 1.0, 0.25, 0.6], [0.9, 0.1, 0.5, 0.5]]
# Far below, inside and far above the clipping range, and on both sides of each of its ends.
RATIOS = (0.4, 0.76, 0.84, 1.0, 1.24, 1.32, 2.5)


@pytest.fixture
def adapters(toy_runs):
    checkpoints = sorted((toy_runs["single"] / "checkpoints").iterdir())
    return {"policy": checkpoints[-1], "reference": checkpoints[0]}


@pytest.fixture
def learner(toy_home, adapters):
    backbone = Backbone.load(str(toy_home / "toy-model"))
    for name, folder in adapters.items():
        backbone.load_adapter(name, folder)
    return Learner(
        backbone,
        "policy",
        reference="reference",
        temperature=TEMPERATURE,
        update=UPDATE,
        processes=ProcessGroup(),
    )


@pytest.fixture
def attempts(toy_home, adapters):
    """Dialogues of uneven length that share openings, as if an older policy had sampled them."""
    rng, policy = random.Random(0), plain_model(toy_home, adapters["policy"])
    tokenizer = AutoTokenizer.from_pretrained(toy_home / "toy-model")
    replies = [" Facts show it works.", " Donate right now!", " Imagine one", " Facts show"]

    def attempt(opening, advantage):
        turns, history = [], tokenizer.encode(f"{opening}\nYou:")
        for _ in range(rng.randint(1, 3)):
            reply = tokenizer.encode(f"{rng.choice(replies)}<|end|>")
            now = plain_logprobs(policy, history, reply, TEMPERATURE)
            turns.append(Turn(history, reply, [one - math.log(rng.choice(RATIOS)) for one in now]))
            history = history + reply + tokenizer.encode("Them: Good point.\nYou:")
        return Trajectory(turns, advantage)

    openings = ["Them: (The chat begins.)", "Them: Maybe later."]
    return [
        attempt(opening, advantage)
        for opening, rewards in zip(openings, REWARDS, strict=True)
        for advantage in advantages(rewards)
    ]


def gradient(learner, attempts):
    learner.optimiser.zero_grad()
    learner.add_gradient(attempts, [])
    return flat_gradient(learner.weights.items())


def flat_gradient(named_weights):
    ordered = sorted((name, one.grad) for name, one in named_weights if one.grad is not None)
    return torch.cat([grad.flatten() for _, grad in ordered])


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


def trl_trainer(toy_home, model, rewards, folder, kl=0):
    config = GRPOConfig(
        output_dir=str(folder),
        use_cpu=True,
        bf16=False,
        report_to=[],
        per_device_train_batch_size=len(rewards),
        num_generations=4,
        max_completion_length=1,
        temperature=TEMPERATURE,
        loss_type="dapo",
        scale_rewards="group",
        epsilon=0.2,
        epsilon_high=0.28,
        beta=kl,
        # The estimator as GRPO's paper has it, without TRL's extra importance weight.
        use_bias_correction_kl=False,
        vllm_importance_sampling_correction=True,
        vllm_importance_sampling_mode="token_truncate",
        vllm_importance_sampling_clip_max=2,
    )
    trainer = GRPOTrainer(
        model,
        lambda **_: rewards,
        config,
        train_dataset=Dataset.from_dict({"prompt": ["You:"]}),
        processing_class=AutoTokenizer.from_pretrained(
            toy_home / "toy-model", pad_token="<|end|>", padding_side="left"
        ),
    )
    trainer.current_gradient_accumulation_steps = 1
    trainer.model.train()
    return trainer


def trl_advantages(trainer, count):
    return trainer._generate_and_score_completions([{"prompt": "You:"}] * count)["advantages"]


def padded(rows, side="right"):
    return torch.nn.utils.rnn.pad_sequence(
        [torch.tensor(row) for row in rows], batch_first=True, padding_side=side
    )


# TRL leaves another engine's weight off the KL term, so the two are compared in turn.
@pytest.mark.parametrize(("kl", "engines"), [(0.04, [1.0]), (0, [0.3, 1.0, 1.9, 2.1, 6.0])])
def test_loss_and_gradient_agree_with_trl(
    learner, attempts, toy_home, adapters, tmp_path, monkeypatch, kl, engines
):
    learner.update = UPDATE.model_copy(update={"kl": kl})
    turns = [turn for attempt in attempts for turn in attempt.turns]
    model = plain_model(toy_home, adapters["policy"], is_trainable=True)
    reference = plain_model(toy_home, adapters["reference"])
    trainer = trl_trainer(toy_home, model, [*REWARDS[0], *REWARDS[1]], tmp_path, kl)
    scores = trl_advantages(trainer, len(attempts))
    token_count = sum(len(turn.completion) for turn in turns)
    # A later pass, so the ratio is clipped, on tokens that another engine drew.
    rng = random.Random(1)
    before = [turn.logprobs for turn in turns]
    importance = [[rng.choice(engines) for _ in turn.completion] for turn in turns]
    for turn, ratios in zip(turns, importance, strict=True):
        turn.logprobs = [one - math.log(by) for one, by in zip(turn.logprobs, ratios, strict=True)]
    trainer.use_vllm = True
    batch = {
        "sampling_per_token_logps": padded([turn.logprobs for turn in turns]),
        "prompt_ids": padded([turn.prompt for turn in turns], "left"),
        "prompt_mask": padded([[1] * len(turn.prompt) for turn in turns], "left"),
        "completion_ids": padded([turn.completion for turn in turns]),
        "completion_mask": padded([[1] * len(turn.completion) for turn in turns]),
        "advantages": scores.repeat_interleave(torch.tensor([len(a.turns) for a in attempts])),
        "old_per_token_logps": padded(before),
        "ref_per_token_logps": padded(
            [plain_logprobs(reference, t.prompt, t.completion, TEMPERATURE) for t in turns]
        ),
        "num_items_in_batch": torch.tensor(token_count),
    }
    expected_loss = trainer.compute_loss(trainer.model, batch)
    expected_loss.backward()
    logged = {name: values[-1] for name, values in trainer._metrics["train"].items()}
    losses, token_losses = [], grpo.token_losses

    def watched(**arguments):
        losses.append(result := token_losses(**arguments))
        return result

    monkeypatch.setattr(grpo, "token_losses", watched)

    batches = micro_batches(turns, UPDATE.micro_batch_tokens)
    first_pass = [torch.tensor([one for at in batch for one in before[at]]) for batch in batches]

    lesson = learner.add_gradient(attempts, first_pass)

    assert len(losses) > 2, "the batch must span several micro-batches"
    assert min(logged["clip_ratio/low_mean"], logged["clip_ratio/high_mean"]) > 0.05
    loss = sum(each.sum().item() for each, _ in losses) / token_count
    error = relative_error(
        flat_gradient(learner.weights.items()), flat_gradient(model.named_parameters())
    )
    assert loss == pytest.approx(expected_loss.item(), rel=1e-4)
    gaps = [abs(math.log(ratio)) for ratios in importance for ratio in ratios]
    assert lesson.sampler_gap == pytest.approx(sum(gaps) / token_count, rel=1e-4, abs=1e-6)
    assert error < 1e-4
    if kl:
        assert 0.05 < lesson.kl == pytest.approx(logged["kl"], rel=1e-4)


def test_an_old_snapshots_tokens_give_the_learners_own_divergence():
    learnt, snapshot = torch.tensor([0.005, 0.995]), torch.tensor([0.5, 0.5])

    _, kl = grpo.token_losses(
        logprobs=learnt.log(),
        before=learnt.log(),
        sampled=snapshot.log(),
        reference=snapshot.log(),
        advantage=torch.zeros(2),
        update=UPDATE,
    )

    assert float(snapshot @ kl) == pytest.approx(entropy(learnt, snapshot), rel=1e-4)


def test_advantages_agree_with_trl(toy_home, adapters, tmp_path):
    groups = [*REWARDS, [0.5, 0.5001, 0.5, 0.4999], [0.25] * 4]
    rewards = [reward for group in groups for reward in group]
    model = plain_model(toy_home, adapters["policy"], is_trainable=True)
    expected = trl_advantages(trl_trainer(toy_home, model, rewards, tmp_path), len(rewards))

    found = [score for group in groups for score in advantages(group) or [0] * 4]

    assert found == pytest.approx(expected.tolist(), abs=1e-3)
    assert found[:8] == pytest.approx(expected.tolist()[:8], abs=1e-6)


@pytest.mark.parametrize("micro_batch_tokens", [1, 10_000])
def test_the_size_of_micro_batches_does_not_change_the_gradient(
    learner, attempts, micro_batch_tokens
):
    expected = gradient(learner, attempts)
    learner.update = UPDATE.model_copy(update={"micro_batch_tokens": micro_batch_tokens})

    assert relative_error(gradient(learner, attempts), expected) < 1e-4


def test_micro_batches_hold_each_turn_once_and_count_a_shared_opening_once():
    opening = [1] * 20
    turns = [Turn(opening, [2, 2]), Turn([9] * 20, [3]), Turn(opening, [4, 4]), Turn([5] * 50, [6])]

    assert list(micro_batches(turns, 24)) == [[0, 2], [3], [1]]


@pytest.mark.parametrize("size", [0, 1, 4])
def test_a_group_without_variance_changes_no_weight(learner, attempts, size):
    before = [weight.clone() for weight in learner.weights.values()]
    level = [replace(attempt, advantage=None) for attempt in attempts[:size]]

    assert learner.learn(level) is None
    assert all(map(torch.equal, before, learner.weights.values()))


def test_an_update_moves_its_own_adapter_and_nothing_else(learner, attempts):
    model = learner.backbone.model
    before = {name: weight.clone() for name, weight in model.named_parameters()}

    learner.learn(attempts)

    moved = {name for name, now in model.named_parameters() if not now.equal(before[name])}
    assert moved == {name for name in before if ".policy." in name}


def test_a_second_pass_is_clipped_against_the_first(learner, attempts, monkeypatch):
    learner.update = UPDATE.model_copy(update={"passes": 2, "micro_batch_tokens": 10_000})
    passes, token_losses = [], grpo.token_losses
    monkeypatch.setattr(
        grpo, "token_losses", lambda **given: passes.append(given) or token_losses(**given)
    )

    learner.learn(attempts)

    first, second = passes
    assert second["before"].equal(first["logprobs"])
    assert not second["logprobs"].allclose(first["logprobs"])


def test_a_loss_that_is_not_finite_stops_training_before_the_step(learner, attempts):
    attempts[0].turns[0].logprobs[0] = math.nan

    with pytest.raises(UserError, match="not finite"):
        learner.learn(attempts)

    assert all(weight.isfinite().all() for weight in learner.weights.values())


@pytest.mark.parametrize(("settings", "kept"), [({}, 1), ({"weight_decay": 0.1}, 0.95)])
def test_weight_decay_is_decoupled_from_the_gradient_and_off_by_default(learner, settings, kept):
    update = Update(steps=1, learning_rate=0.5, **settings)
    options = {"reference": "reference", "temperature": 1, "processes": learner.processes}
    decaying = Learner(learner.backbone, "policy", update=update, **options)
    weight = next(iter(decaying.weights.values()))
    before, weight.grad = weight.detach().clone(), torch.zeros_like(weight)

    decaying.optimiser.step()

    assert torch.equal(weight, before * kept)

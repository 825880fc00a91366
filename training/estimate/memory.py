"""The bytes that each part of a run needs, from the model's shape."""

import math
from collections.abc import Sequence
from statistics import fmean

from study.dialogue.episode import AGENT, USER
from study.runs.vllm import rank_limit
from training.estimate.models import (
    adapted,
    adapted_layers,
    adapter_parameters,
    parameters,
    projections,
)
from training.estimate.tokens import Budget
from training.model.attention import MAX_BLOCKS, MIN_BLOCK
from training.model.logprobs import LOGITS_A_CHUNK
from training.recipes.tables import Lora, Shape
from training.sampling.vllm_commands import adapters_at_once, highest_rank

FLOAT, HALF = 4, 2
# The logits, their log-softmax, and a gradient or a scaled copy.
COPIES_OF_LOGITS = 3
# The weights, the gradient and its copy for adding up, and Adam's two means.
COPIES_OF_A_LEARNER = 5
# How many tokens vLLM is taken to compute in one pass.
VLLM_BATCH_TOKENS = 8192
# These matrices read the same input as the one that they name.
_SAME_INPUT = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}


def trainer_memory(
    shape: Shape, others: Sequence[Shape], typical: Budget, longest: Budget, number_bytes: int
) -> dict[str, float]:
    """Return what each process holds. The largest micro-batch decides the update's part."""
    recipe, lora = longest.recipe, longest.recipe.warm_start.lora
    learners = longest.learning_roles if recipe.steps else ()
    # The reference, and the copies that are sampled from.
    frozen = 1 + (0 if recipe.vllm else adapters_at_once(recipe))
    copies = frozen + COPIES_OF_A_LEARNER * len(learners)
    batches = [_micro_batch(longest, role) for role in learners]
    tokens, replies = (max((batch[at] for batch in batches), default=0) for at in (0, 1))
    recompute = recipe.update.recompute
    scored = min(replies, LOGITS_A_CHUNK) if recompute else replies
    # Our sampler keeps its keys in 32 bits.
    cached_bytes = (FLOAT + number_bytes) // 2
    return {
        "weights": number_bytes * sum(map(parameters, [shape, *others])),
        "adapters_and_optimiser": FLOAT * copies * adapter_parameters(shape, lora),
        "activations": activations(shape, lora, tokens, number_bytes, recompute=recompute),
        "logits": FLOAT * COPIES_OF_LOGITS * scored * shape.vocab_size,
        "key_value_cache": 0 if recipe.vllm else _step_cache(shape, typical, cached_bytes),
    }


def vllm_memory(shape: Shape, typical: Budget) -> dict[str, float]:
    recipe = typical.recipe
    # It sets aside room on every matrix, at the highest rank, whatever an adapter uses.
    slot = Lora(rank=rank_limit(highest_rank(recipe)), modules=tuple(projections(shape)))
    episodes = recipe.rollouts.scenarios * recipe.rollouts.group_size
    widest = 3 * shape.intermediate_size + 3 * shape.hidden_size
    one_chat = (recipe.vllm and recipe.vllm.context) or 0
    return {
        "weights": HALF * parameters(shape),
        "adapters_and_optimiser": HALF * adapters_at_once(recipe) * adapter_parameters(shape, slot),
        "activations": HALF * VLLM_BATCH_TOKENS * widest,
        "logits": FLOAT * COPIES_OF_LOGITS * episodes * shape.vocab_size,
        "key_value_cache": max(
            _step_cache(shape, typical, HALF), one_chat * cache_a_token(shape, HALF)
        ),
    }


def cache_a_token(shape: Shape, number_bytes: int) -> int:
    return 2 * number_bytes * shape.num_hidden_layers * shape.num_key_value_heads * shape.head_dim


def activations(
    shape: Shape, lora: Lora, tokens: float, number_bytes: int, *, recompute: bool
) -> float:
    """Return what the backward pass needs of `tokens` in one chat, which is the worst case."""
    hidden, queries = projections(shape)["q_proj"]
    _, keys = projections(shape)["k_proj"]
    # Each block of queries keeps its own copy of the keys and values before it.
    blocks = max(1, min(MAX_BLOCKS, math.ceil(tokens / MIN_BLOCK)))
    # We take 16 bits to mean CUDA, where each head also needs its own copy.
    copied = (blocks + 1) * (queries if number_bytes == HALF else keys)
    # An adapter works in 32 bits, and so converts and keeps its own input unless that is in 32.
    inputs = {
        name if number_bytes == HALF else _SAME_INPUT.get(name, name): width
        for name, (width, _) in adapted(shape, lora).items()
    }
    norms = 2 * hidden + queries + keys
    layer = number_bytes * (2 * queries + copied + 3 * shape.intermediate_size) + FLOAT * (
        norms + sum(inputs.values())
    )
    layers = adapted_layers(shape, lora)
    kept = layers * number_bytes * hidden + layer if recompute else layers * layer
    masks = number_bytes * tokens**2 * (blocks + 1) / (2 * blocks)
    # One more layer's worth is for the gradients on their way down.
    return tokens * (kept + layer) + masks


def _micro_batch(budget: Budget, role: str) -> tuple[float, float]:
    """Return the tokens of the largest, and how many of those are scored."""
    recipe, sides = budget.recipe, budget.training[role]
    context = (recipe.vllm and recipe.vllm.context) or math.inf
    # A chat is never split.
    chat = min(context, max(side.length for side in sides))
    tokens = max(chat, min(recipe.update.micro_batch_tokens, budget.distinct_tokens(role)))
    opening = fmean(sum(side.prompts[:1]) for side in sides)
    rest = fmean(side.length for side in sides) - opening
    share = min(1, fmean(sum(side.replies) for side in sides) / max(rest, 1))
    return tokens, share * max(tokens - opening, 0)


def _step_cache(shape: Shape, budget: Budget, number_bytes: int) -> float:
    users = budget.users_on_the_base * budget.distinct_tokens(USER)
    return (budget.distinct_tokens(AGENT) + users) * cache_a_token(shape, number_bytes)

"""A dry run: what a recipe would take in memory and tokens, found without loading any weights."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER
from study.dialogue.model import ModelError
from study.dialogue.usage import CHARACTERS_A_TOKEN, rough_count
from study.runs.vllm import SHARE_OF_GPU_IN_TRAINING
from study.simulators import sizing
from study.tasks import TASKS
from training.conditions.requirements import check_without_models
from training.estimate import models
from training.estimate.memory import HALF, cache_a_token, trainer_memory, vllm_memory
from training.estimate.tokens import PHASES_OF_A_STEP, Budget, Usage
from training.model.hardware import best_dtype
from training.recipes.schema import Recipe
from training.recipes.tables import Shape

TOKEN_FIELDS = ("prompt", "reply", "most_prompt", "most_reply")


def dry_run(recipe: Recipe, *, home: Path, data: Path) -> dict[str, Any]:
    """Return what `train --dry-run --json` prints."""
    check_without_models(recipe, data=data)
    count = models.tokenizer_count(recipe.model.weights, home)
    typical, longest = (
        Budget(recipe, sizing.Sizer(TASKS[recipe.task], count or rough_count, at_most), data)
        for at_most in (False, True)
    )
    try:
        rows = _rows(list(typical.usages()), list(longest.usages()))
    except ModelError as error:
        raise UserError(f"{error} Choose another model.") from None
    _require_room(longest)
    shape = recipe.model.shape or models.known_shape(recipe.model.weights, home)
    others = {
        one.weights.base: models.known_shape(one.weights, home)
        for one in recipe.needed_members
        if one.weights and not recipe.model.is_base_of(one.weights)
    }
    number_bytes, memory = HALF if recipe.vllm else best_dtype().itemsize, {}
    if shape:
        known = [one for one in others.values() if one]
        memory["trainer"] = trainer_memory(shape, known, typical, longest, number_bytes)
    if shape and recipe.vllm:
        memory["vllm"] = vllm_memory(shape, typical)
    unknown = [name for name, own in [(recipe.model.base, shape), *others.items()] if not own]
    by_model = _grouped(rows, "model")
    stepping = [row for row in rows if row["phase"] in PHASES_OF_A_STEP]
    return {
        "format": 1,
        "model": recipe.model.base,
        "parameters": shape and models.parameters(shape),
        "task": recipe.task,
        "condition": recipe.condition,
        "steps": recipe.steps,
        "memory_bytes": {name: _with_total(parts) for name, parts in memory.items()},
        "tokens": {
            "rows": rows,
            "a_step": _sum(stepping, max(recipe.steps, 1)),
            "in_all": _sum(rows),
            "by_phase": _grouped(rows, "phase"),
            "by_model": by_model,
        },
        "endpoints": {
            one.name: {"url": one.endpoint.url, "model": one.endpoint.model}
            for one in recipe.needed_members
            if one.endpoint
        },
        "dollars": {
            one.name: {
                "likely": one.endpoint.cost(used["prompt"], used["reply"]),
                "most": one.endpoint.cost(used["most_prompt"], used["most_reply"]),
            }
            for one in recipe.needed_members
            if one.endpoint and one.endpoint.has_prices and (used := by_model.get(one.name))
        },
        "assumptions": [
            *_about_tokens(recipe, has_tokenizer=count is not None),
            *(_about_memory(recipe, shape, number_bytes) if shape else ()),
            *map(_about_unknown, unknown),
        ],
    }


def _require_room(budget: Budget) -> None:
    recipe = budget.recipe
    opening = max(sum(side.prompts[:1]) for side in budget.training[AGENT])
    needed = opening + recipe.rollouts.policy_decoding.max_tokens
    if recipe.vllm and recipe.vllm.context and needed > recipe.vllm.context:
        raise UserError(
            f"vllm.context: the agent's first prompt and reply can take about {needed} tokens, "
            f"and this is {recipe.vllm.context}. Raise it."
        )


def _rows(typical: Sequence[Usage], longest: Sequence[Usage]) -> list[dict[str, Any]]:
    sums: dict[tuple[str, str], list[float]] = {}
    for usual, most in zip(typical, longest, strict=True):
        before = sums.get((usual.phase, usual.model), [0.0] * len(TOKEN_FIELDS))
        added = usual.prompt, usual.reply, most.prompt, most.reply
        sums[usual.phase, usual.model] = [a + b for a, b in zip(before, added, strict=True)]
    return [
        {"phase": phase, "model": model, **dict(zip(TOKEN_FIELDS, map(round, own), strict=True))}
        for (phase, model), own in sums.items()
    ]


def _sum(rows: Sequence[dict[str, Any]], parts: int = 1) -> dict[str, int]:
    return {field: round(sum(row[field] for row in rows) / parts) for field in TOKEN_FIELDS}


def _grouped(rows: Sequence[dict[str, Any]], key: str) -> dict[str, dict[str, int]]:
    names = dict.fromkeys(row[key] for row in rows)
    return {name: _sum([row for row in rows if row[key] == name]) for name in names}


def _with_total(parts: dict[str, float]) -> dict[str, int]:
    rounded = {name: round(size) for name, size in parts.items()}
    return rounded | {"total": sum(rounded.values())}


def _about_tokens(recipe: Recipe, *, has_tokenizer: bool) -> Iterator[str]:
    task = TASKS[recipe.task]
    counted = (
        "with the policy's tokenizer, for every model"
        if has_tokenizer
        else f"at {CHARACTERS_A_TOKEN} characters a token, since the tokenizer is not here"
    )
    yield f"Prompts are the task's own for up to {sizing.SCENARIOS} scenarios, counted {counted}."
    if task.move_keywords:
        yield (
            "Every player goes straight to the solution, and the evaluation alone is not counted. "
            "A model that searches or explores more would take many times as much."
        )
        return
    yield (
        f"A typical reply has {sizing.TYPICAL_REPLY[AGENT]} tokens from the agent and "
        f"{sizing.TYPICAL_REPLY[USER]} from the user, or `max_tokens` if that is less. At most, "
        "every reply has `max_tokens`, and any `reasoning_tokens`."
    )
    if task.stop_markers:
        yield (
            f"In both, the user leaves after at most {sizing.USER_MESSAGES} messages, and the "
            "agent makes only the calls of the scenario's solution. Longer chats would take more."
        )
    yield (
        "Each request counts its whole prompt, as a bill without caching does. There are no "
        "retries or reasoning tokens. A warm start and the update count a shared opening once."
    )
    yield f"The task has {len(task.scenarios('train'))} training scenarios on this machine."


def _about_memory(recipe: Recipe, shape: Shape, number_bytes: int) -> Iterator[str]:
    yield (
        f"The base model is in {8 * number_bytes} bits, and the trainer's adapters in 32. Each "
        "process needs the trainer's memory, for a micro-batch of the longest replies. Allow more "
        "for CUDA, the allocator and any warm start."
    )
    size = cache_a_token(shape, number_bytes)
    yield (
        f"The key-value cache, at {size / 1024:.3g} KiB a token, holds all of a step's typical "
        "episodes at once. With less, they take turns."
    )
    if recipe.vllm:
        yield (
            f"As `sim2human vllm` starts it, vLLM takes {SHARE_OF_GPU_IN_TRAINING:.0%} of its GPU "
            "in any case. --gpu-memory-utilization changes that."
        )
    if any(one.endpoint for one in recipe.needed_members):
        yield "The memory of simulators at endpoints is not counted, and no server was contacted."


def _about_unknown(base: str) -> str:
    return (
        f"The memory of {base} is not counted, since it is not on this machine yet or is not a "
        "dense model of a known layout. For the policy, [model.shape] can state its sizes."
    )

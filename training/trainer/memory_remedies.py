"""What to change in a recipe when a run is out of memory, starting with what --resume allows."""

from study.runs.conditions.self_training import SelfTraining
from training.recipes.schema import Recipe


def for_the_update(recipe: Recipe) -> str:
    update = recipe.update
    changes = f"Lower update.micro_batch_tokens from {update.micro_batch_tokens}"
    # Imitation keeps its activations whatever the recipe says.
    if not (update.recompute or isinstance(recipe.method, SelfTraining)):
        changes += " or set update.recompute = true"
    return (
        f"{changes}, and go on with --resume.{_beside_vllm(recipe)} A chat is never split, so if "
        f"that is not enough, start a new run with {_shorter_chats(recipe)}."
    )


def for_the_rest(recipe: Recipe) -> str:
    """The warm start and the sampler have no setting that may change in mid-run."""
    local = [one.name for one in recipe.needed_members if one.weights]
    moved = f", or an `endpoint` in place of `weights` for {', '.join(local)}" if local else ""
    return (
        f"Stop what else is using that memory, and go on with --resume.{_beside_vllm(recipe)} Or "
        f"start a new run with a smaller model.base, {_shorter_chats(recipe)}{moved}."
    )


def _shorter_chats(recipe: Recipe) -> str:
    most = recipe.rollouts.policy_decoding.max_tokens
    return f"fewer rollouts.exchanges or a lower rollouts.policy_decoding.max_tokens than {most}"


def _beside_vllm(recipe: Recipe) -> str:
    if recipe.vllm is None:
        return ""
    return " If vLLM shares the GPU, start it with a lower --gpu-memory-utilization."

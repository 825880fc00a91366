"""The vLLM servers that a recipe needs. Nothing here needs torch."""

from pathlib import Path

from study.common.errors import UserError
from study.protocol.vllm_servers import Serving, warnings
from study.runs.conditions import CONDITIONS
from study.runs.vllm import Server, adapter_rank, address, free_urls, is_hub_model_here
from study.simulators.weights import Weights
from training.recipes.schema import Recipe
from training.recipes.tables import RecipeMember, Vllm


def serve_recipe(recipe: Recipe) -> Serving:
    served = {one.name: one.endpoint for one in recipe.needed_members if one.endpoint}
    plan = recipe.vllm or Vllm(url=next(free_urls([one.url for one in served.values()])))
    policy = Server(
        purpose="the policy",
        endpoint=plan.endpoint(recipe.model.base),
        base=recipe.model.weights,
        adapters_at_once=adapters_at_once(recipe),
        rank=highest_rank(recipe),
        context=plan.context,
        for_training=True,
    )
    servers, notes = {address(plan.url): policy}, list(warnings(policy))
    for name, endpoint in served.items():
        if is_hub_model_here(endpoint):
            server = Server(f"the simulator {name!r}", endpoint, Weights(base=endpoint.model))
            other = servers.setdefault(address(endpoint.url), server)
            if other.endpoint.model != endpoint.model:
                raise UserError(
                    f"{endpoint.url} is given for {other.purpose} and for {server.purpose}. A "
                    "server holds one base model, so give each its own port."
                )
    if len(servers) > 1:
        notes.append(
            "The policy's server leaves room on its GPU for the trainer. Each simulator's takes a "
            "whole GPU, so give it its own with CUDA_VISIBLE_DEVICES."
        )
    if recipe.vllm is None:
        notes.append(f'The recipe would not use vLLM. In it, add:\n  [vllm]\n  url = "{plan.url}"')
    return Serving(list(servers.values()), notes)


def adapters_at_once(recipe: Recipe) -> int:
    """The most that a step samples from in any condition, so that one server suits them all."""
    ensemble = _on_the_base(recipe, recipe.training_members)
    pools = (recipe.configured(one).pool_size for one in CONDITIONS.values())
    return 1 + max(*pools, 1 + len(ensemble))


def highest_rank(recipe: Recipe) -> int:
    ranks = [recipe.warm_start.lora.rank]
    for member in _on_the_base(recipe, recipe.needed_members):
        if member.warm_start:
            ranks.append(member.warm_start.lora.rank)
        elif member.weights and member.weights.adapter:
            ranks.append(adapter_rank(Path(member.weights.adapter)))
    return max(ranks)


def _on_the_base(recipe: Recipe, members: list[RecipeMember]) -> list[RecipeMember]:
    located = (one.located(Path()) for one in members)
    return [one for one in located if one.weights and recipe.model.is_base_of(one.weights)]

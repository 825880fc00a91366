"""Refuses a vLLM server whose samples would not be the policy's."""

import asyncio
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from study.common.errors import UserError
from study.dialogue.client import Connections, Retries
from study.dialogue.model import ChatMessage, Decoding, ModelError
from study.simulators.weights import Weights
from training.model.backbone import NO_ADAPTER, Backbone
from training.model.logprobs import completion_logprobs
from training.model.tokens import Turn
from training.recipes.schema import Recipe
from training.recipes.tables import Vllm
from training.sampling.vllm_commands import highest_rank
from training.sampling.vllm_server import Refused, Unsuitable, VllmServer

# Hot, since a token that every model is sure of tells none from another.
PROBE = Decoding(temperature=1.5, max_tokens=48)
# Mean gaps in nats a token: what 16-bit arithmetic may cause, and what the trial adapter must.
ROUNDING, PLAIN_EFFECT = 0.2, 0.4
RESTART = "Start it with the line that `sim2human vllm RECIPE` prints."


def check_reachable(recipe: Recipe) -> None:
    """Make the checks that need no model of our own, so that they can come before a warm start."""

    async def ask(plan: Vllm) -> None:
        async with Connections(Retries(attempts=2, first_wait_seconds=0.2)) as connections:
            await check_options(VllmServer(plan, recipe.model.base, connections))

    if recipe.vllm:
        asyncio.run(ask(recipe.vllm))


async def check_options(server: VllmServer) -> None:
    with _explained(server):
        await server.inspect()
        if not await server.loads_adapters():
            raise Unsuitable(
                "it can't load adapters while it runs, since it lacks "
                "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True"
            )
        if server.context < (server.plan.context or 0):
            raise Unsuitable(
                f"its --max-model-len is {server.context}, and the recipe's vllm.context is "
                f"{server.plan.context}"
            )


async def check_weights(
    server: VllmServer, recipe: Recipe, backbone: Backbone, folder: Path
) -> None:
    """Compare its log-probabilities with ours, for the base and for an adapter put in `folder`."""
    base, name = recipe.model.weights, f"trial-{uuid.uuid4().hex}"
    prompt = backbone.tokens.prompt([ChatMessage(role="user", content="Tell me a story.")])

    async def sample(weights: Weights) -> Turn:
        written = await server.complete(weights, prompt, PROBE, 0)
        return Turn(prompt, written.tokens, written.logprobs)

    with _explained(server):
        bare = await sample(base)
        if (gap := _gap(backbone, NO_ADAPTER, bare)) > ROUNDING:
            raise Unsuitable(
                f"its log-probabilities are {gap:.2f} nats a token from those of {base.base!r} "
                "here, so it has another revision, or quantised weights"
            )
        # A run may start from an adapter of zeros, which no answer could tell from the base.
        with (
            _trial_adapter(backbone, name, recipe, bare),
            TemporaryDirectory(prefix=".trial-", dir=folder) as trial,
        ):
            # The server may be another user's process.
            Path(trial).chmod(0o755)  # noqa: ASYNC240
            backbone.save_adapter(name, Path(trial), base=base.base, revision=base.revision)
            weights = base.model_copy(update={"adapter": trial, "sha256": name})
            try:
                adapted = await sample(weights)
            finally:
                await server.unload(weights)
            from_ours, from_base = (_gap(backbone, one, adapted) for one in (name, NO_ADAPTER))
        if from_base <= from_ours:
            raise Unsuitable("it answers with the base model when it is asked for an adapter")
        if from_ours > max(ROUNDING, from_base / 2):
            raise Unsuitable(
                f"with an adapter, its log-probabilities are {from_ours:.2f} nats a token from "
                "ours. It may not support all of lora.modules"
            )


@contextmanager
def _trial_adapter(backbone: Backbone, name: str, recipe: Recipe, bare: Turn) -> Iterator[None]:
    """Hold a random adapter that is just strong enough to change `bare`'s likelihood plainly."""
    lora = recipe.warm_start.lora.model_copy(update={"rank": highest_rank(recipe)})
    backbone.new_adapter(name, lora, seed=0)
    try:
        outputs = [one for path, one in backbone.trainable(name).items() if ".lora_B." in path]
        for doublings in range(14):
            with torch.no_grad():
                for weight in outputs:
                    weight.normal_(std=1e-3 * 2**doublings)
            if _gap(backbone, name, bare) > PLAIN_EFFECT:
                break
        yield
    finally:
        backbone.drop_adapter(name)


@torch.no_grad()
def _gap(backbone: Backbone, adapter: str, turn: Turn) -> float:
    ours: Tensor = completion_logprobs(backbone, adapter, [turn], temperature=PROBE.temperature)
    return float((ours.cpu() - torch.tensor(turn.logprobs)).abs().mean())


@contextmanager
def _explained(server: VllmServer) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        cause, remedy = str(error).rstrip("."), RESTART
        if isinstance(error, Refused) and error.status in (401, 403):
            remedy = "Set vllm.api_key_env to the variable that holds its key."
        elif isinstance(error, Refused) and error.status == 404:
            remedy = "Check that vllm.url is its address, and ends in /v1."
        elif "max_lora_rank" in cause:
            remedy = f"Its --max-lora-rank is too low. {RESTART}"
        elif "No adapter found" in cause:
            remedy = "It must be able to read the run's folder, at the same path."
        raise UserError(f"Can't train from vLLM at {server.plan.url}: {cause}. {remedy}") from None

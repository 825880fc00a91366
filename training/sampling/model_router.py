"""Where each of a run's models answers: in this process, on vLLM, or at an endpoint."""

from functools import partial
from pathlib import Path

from study.dialogue.client import Connections
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import ChatModel
from study.runs.spending import Ledger
from study.simulators.weights import Weights
from training.recipes.schema import Recipe
from training.sampling.local import LocalModels
from training.sampling.sampled_model import SampledModel
from training.sampling.vllm import VllmModel
from training.sampling.vllm_check import check_options, check_weights
from training.sampling.vllm_server import VllmServer


class ModelRouter:
    def __init__(
        self, recipe: Recipe, connections: Connections, home: Path, ledger: Ledger | None = None
    ) -> None:
        self._ledger = ledger
        self._recipe, self._connections = recipe, connections
        self._local = LocalModels(home)
        self.backbone = self._local.engine(recipe.model.weights).backbone
        self._vllm = recipe.vllm and VllmServer(recipe.vllm, recipe.model.base, connections)

    async def check(self, folder: Path) -> None:
        """Refuse a sampler that can't be trained from, or that can't read the run's `folder`."""
        if self._vllm:
            await check_options(self._vllm)
            await check_weights(self._vllm, self._recipe, self.backbone, folder)

    def sampled(self, weights: Weights) -> SampledModel:
        if self._vllm and self._recipe.model.is_base_of(weights):
            return VllmModel(self._vllm, self.backbone, weights)
        return self._local.model(weights)

    def connect(self, source: Weights | Endpoint) -> ChatModel:
        if isinstance(source, Weights):
            return self.sampled(source)
        names = (one.name for one in self._recipe.needed_members if one.endpoint == source)
        on_usage = partial(self._ledger.add, next(names, source.model)) if self._ledger else None
        return self._connections.model(source, on_usage)

    async def unload(self, weights: Weights) -> None:
        """Every process calls this, once none of them is using the weights."""
        if self._vllm and self._recipe.model.is_base_of(weights):
            await self._vllm.unload(weights)
        else:
            await self._local.unload(weights)

    def clear_caches(self) -> None:
        """What an earlier step cached changes the rounding, and a resumed run has none of it."""
        self._local.clear_caches()

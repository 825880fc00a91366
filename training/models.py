"""Where each of a run's models answers: in this process, on vLLM, or at an endpoint."""

from pathlib import Path
from typing import Protocol

from study.dialogue.client import Connections
from study.dialogue.endpoint import Endpoint
from study.dialogue.model import ChatModel
from study.runs.weights import Weights
from training.recipes.schema import Recipe
from training.sampling.local import LocalModels
from training.sampling.programs import Turn


class SampledModel(ChatModel, Protocol):
    """A model that keeps the very tokens of each reply, for the trainer to learn from."""

    turns: list[Turn]


class Models:
    def __init__(self, recipe: Recipe, connections: Connections, home: Path) -> None:
        self._connections = connections
        self._local = LocalModels(home)
        self.backbone = self._local.engine(recipe.model.weights).backbone

    async def check(self) -> None:
        """Refuse a sampler that can't be trained from."""

    def sampled(self, weights: Weights) -> SampledModel:
        return self._local.model(weights)

    def connect(self, source: Weights | Endpoint) -> ChatModel:
        if isinstance(source, Weights):
            return self.sampled(source)
        return self._connections.model(source)

    async def unload(self, weights: Weights) -> None:
        """Every process calls this, once none of them is using the weights."""
        await self._local.unload(weights)

    def start_afresh(self) -> None:
        """What an earlier step cached changes the rounding, and a resumed run has none of it."""
        self._local.forget_prefixes()

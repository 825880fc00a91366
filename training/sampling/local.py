"""Local weights behind the chat-model interface."""

from collections.abc import Sequence
from pathlib import Path

from study.dialogue.model import Candidate, ChatMessage, Choice, Decoding
from study.simulators.weights import Weights
from training.model.backbone import NO_ADAPTER, Backbone
from training.model.tokens import Turn
from training.sampling import programs
from training.sampling.engine import Engine
from training.sampling.sampled_model import SampledModel
from training.toy.model import TOYS, toy_model


class LocalModel(SampledModel):
    def __init__(self, engine: Engine, adapter: str) -> None:
        super().__init__(engine.backbone.tokens)
        self.engine, self.adapter = engine, adapter

    @property
    def context(self) -> int:
        return self.engine.backbone.context

    async def sample(self, prompt: list[int], decoding: Decoding, seed: int) -> Turn:
        program = programs.write_text(self.tokens, prompt, decoding, seed)
        return await self.engine.run(self.adapter, program)

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        prompt, tree = self.tokens.prompt(messages), programs.OptionTree(self.tokens, options)
        choice = await self.engine.run(self.adapter, programs.choose(prompt, tree, seed))
        self.tokens_used += len(prompt) + len(tree.spellings[choice.option])
        return choice

    async def candidates(
        self, messages: Sequence[ChatMessage], count: int, decoding: Decoding, seed: int
    ) -> list[Candidate]:
        prompt = self.tokens.prompt(messages)
        program = programs.list_candidates(self.tokens, prompt, count, decoding, seed)
        listed, written = await self.engine.run(self.adapter, program)
        self.tokens_used += len(prompt) + written
        return listed


class LocalModels:
    """Loads each base model and each adapter once."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._engines: dict[tuple[str, str | None], Engine] = {}

    def engine(self, weights: Weights) -> Engine:
        key = weights.base, weights.revision
        if key not in self._engines:
            source = weights.base
            source = str(toy_model(self._home, source)) if source in TOYS else source
            self._engines[key] = Engine(Backbone.load(source, weights.revision))
        return self._engines[key]

    def model(self, weights: Weights) -> LocalModel:
        engine = self.engine(weights)
        if weights.adapter is None:
            return LocalModel(engine, NO_ADAPTER)
        if not engine.backbone.has_adapter(weights.name):
            engine.backbone.load_adapter(weights.name, Path(weights.adapter))
        return LocalModel(engine, weights.name)

    async def unload(self, weights: Weights) -> None:
        """Free an adapter that no request is using."""
        engine = self.engine(weights)
        if engine.backbone.has_adapter(weights.name):
            await engine.unload(weights.name)

    def clear_caches(self) -> None:
        """Call this between steps, when no request is running."""
        for engine in self._engines.values():
            engine.clear_caches()

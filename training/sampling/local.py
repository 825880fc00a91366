"""Local weights behind the chat-model interface."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from study.dialogue.model import (
    Candidate,
    ChatMessage,
    Choice,
    Decoding,
    Move,
    read_move,
    visible_text,
)
from study.dialogue.no_reply import raise_if_withheld
from study.dialogue.tools import ToolSpec
from study.simulators.weights import Weights
from training.model.backbone import NO_ADAPTER, Backbone
from training.model.tokens import Turn
from training.sampling import programs
from training.sampling.engine import Engine
from training.toy.model import TOYS, toy_model


@dataclass
class LocalModel:
    engine: Engine
    adapter: str
    # Every free-text reply and every message with calls so far, for the trainer to learn from.
    turns: list[Turn] = field(default_factory=list)
    tokens_used: int = 0

    async def text(self, messages: Sequence[ChatMessage], decoding: Decoding, seed: int) -> str:
        return (await self.act(messages, (), decoding, seed)).text

    async def continued(
        self, messages: Sequence[ChatMessage], opening: str, decoding: Decoding, seed: int
    ) -> str:
        prompt = self.engine.backbone.tokens.opened(messages, opening)
        return visible_text(await self._write(prompt, decoding, seed))

    async def act(
        self,
        messages: Sequence[ChatMessage],
        tools: Sequence[ToolSpec],
        decoding: Decoding,
        seed: int,
    ) -> Move:
        prompt = self.engine.backbone.tokens.prompt(messages, tools)
        self.engine.require_room(prompt, decoding.max_tokens)
        written = await self._write(prompt, decoding, seed)
        move = read_move(written) if tools else Move(visible_text(written))
        if (
            not (move.text or move.calls)
            and self.turns[-1].completion[-1] not in self.engine.backbone.tokens.stop_ids
        ):
            raise_if_withheld(written, "length")
        return move

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        tokens = self.engine.backbone.tokens
        prompt = tokens.prompt(messages)
        choice = await self.engine.run(self.adapter, programs.choose(tokens, prompt, options, seed))
        self.tokens_used += len(prompt) + len(tokens.reply(choice.option))
        return choice

    async def candidates(
        self, messages: Sequence[ChatMessage], count: int, decoding: Decoding, seed: int
    ) -> list[Candidate]:
        tokens = self.engine.backbone.tokens
        prompt = tokens.prompt(messages)
        program = programs.list_candidates(tokens, prompt, count, decoding, seed)
        listed, written = await self.engine.run(self.adapter, program)
        self.tokens_used += len(prompt) + written
        return listed

    async def _write(self, prompt: list[int], decoding: Decoding, seed: int) -> str:
        tokens = self.engine.backbone.tokens
        program = programs.write_text(tokens, prompt, decoding, seed)
        turn = await self.engine.run(self.adapter, program)
        self.turns.append(turn)
        self.tokens_used += len(turn.prompt) + len(turn.completion)
        return tokens.decode(turn.completion)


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

    def forget_prefixes(self) -> None:
        """Call this between steps, when no request is running."""
        for engine in self._engines.values():
            engine.forget()

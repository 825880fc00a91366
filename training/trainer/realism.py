"""Plays simulators in the place of held-out people, and scores them on those people's words."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from study.common.files import derive_seed
from study.common.progress import Progress
from study.common.words import words_of
from study.dialogue.client import Connections
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT, USER, Episode
from study.dialogue.model import Decoding
from study.dialogue.play import Player, play
from study.fitting.examples import lessons
from study.fitting.realism import PROMPTED, Entrant
from study.fitting.recorded_agent import RecordedAgent
from study.fitting.transcripts import Dialogue, Transcripts, users_words
from study.simulators.fit_record import AGENT_KEY, State
from study.simulators.fitted_player import STEP_RULE, Fitted, as_simulator
from study.simulators.players import Prompted
from study.simulators.weights import Weights
from training.model.logprobs import completion_logprobs, micro_batches
from training.sampling.local import LocalModels
from training.trainer.fitting import TOKENS_A_PASS, tokenised

EPISODES_AT_ONCE = 32
MOST_TOKENS_SCORED = 4096


@dataclass(frozen=True)
class Agent:
    source: Weights | Endpoint
    decoding: Decoding
    description: str


@dataclass(frozen=True)
class Trial:
    transcripts: Transcripts
    dialogues: Sequence[Dialogue]
    # For each dialogue, the dynamic control's states. Empty if no simulator has that control.
    states: Sequence[Sequence[State]]
    # None is the recorded agent.
    agents: Mapping[str, Agent | None]
    decoding: Decoding
    seed: int


def enter(
    trial: Trial,
    simulators: Mapping[str, Weights],
    *,
    home: Path,
    progress: Progress,
    notify: Callable[[str], object],
) -> list[Entrant]:
    """Return the first simulator's base model, merely prompted, and then each simulator."""
    first, models = next(iter(simulators.values())), LocalModels(home)
    every = {PROMPTED: Weights(base=first.base, revision=first.revision), **simulators}
    # An adapter can't be loaded safely once its base model is busy.
    for source in (*every.values(), *(one.source for one in trial.agents.values() if one)):
        if isinstance(source, Weights):
            models.model(source)
    entrants = []
    for name, weights in every.items():
        stand_in = _StandIn(trial, models, weights)
        losses = stand_in.losses(partial(progress, f"Scoring {name}"))
        if unscored := losses.count(None):
            notify(f"{name}: {unscored} dialogues are too long or have no words, so have no loss.")
        episodes = {
            label: asyncio.run(stand_in.meet(agent, partial(progress, f"{name} with {label}")))
            for label, agent in trial.agents.items()
        }
        entrants.append(Entrant(name, weights.fit, weights.name, losses, episodes))
    return entrants


@dataclass(frozen=True)
class _StandIn:
    trial: Trial
    models: LocalModels
    weights: Weights

    def _player(self, dialogue: Dialogue, agent: str | None) -> Fitted:
        """It may know what was fixed before the person's chat, and nothing that came of it."""
        plain = Prompted(self.models.model(self.weights), self.trial.decoding)
        if (fit := self.weights.fit) is None:
            return Fitted(
                plain.model, plain.decoding, plain, {**dialogue.traits, "rule": STEP_RULE}
            )
        if fit.control == "policy" and agent:
            fit = fit.steered({AGENT_KEY: agent} | fit.steer)
        seed = derive_seed(self.trial.seed, dialogue.key)
        player = as_simulator(plain, self.weights.model_copy(update={"fit": fit}), seed)
        assert isinstance(player, Fitted)
        known = dict(dialogue.traits) | fit.steer
        return replace(player, given=known) if fit.control == "a-priori" else player

    @torch.no_grad()
    def losses(self, progress: Callable[[int, int], None]) -> list[float | None]:
        trial, model = self.trial, self.models.model(self.weights)
        backbone, found = model.engine.backbone, list[float | None]()
        for number, dialogue in enumerate(trial.dialogues):
            player = self._player(dialogue, dialogue.agent)
            every = lessons(
                dialogue,
                trial.transcripts.setting(dialogue),
                given=player.given,
                by_message=trial.states[number] if player.turn_states else (),
            )
            # A turn's state tells of its words, so the simulator must pay for guessing it.
            scored = [one for one in every if one.kind in ("state", "words")]
            turns = tokenised(backbone, scored, min(backbone.context, MOST_TOKENS_SCORED))
            words = sum(len(words_of(text)) for text in users_words(dialogue.turns))
            if words and len(turns) == len(scored):
                batches = ([turns[at] for at in own] for own in micro_batches(turns, TOKENS_A_PASS))
                sums = (completion_logprobs(backbone, model.adapter, own).sum() for own in batches)
                found.append(-sum(map(float, sums)) / words)
            else:
                found.append(None)
            progress(number + 1, len(trial.dialogues))
        return found

    async def meet(
        self, agent: Agent | None, progress: Callable[[int, int], None]
    ) -> list[Episode]:
        trial, done = self.trial, 0
        recorded, room = RecordedAgent.of(trial.dialogues), asyncio.Semaphore(EPISODES_AT_ONCE)

        def opposite(dialogue: Dialogue) -> Player:
            if agent is None:
                return recorded.opposite(dialogue)
            if isinstance(agent.source, Weights):
                return Prompted(self.models.model(agent.source), agent.decoding)
            return Prompted(connections.model(agent.source), agent.decoding)

        async def one(dialogue: Dialogue) -> Episode:
            nonlocal done
            setting, seed = (
                trial.transcripts.setting(dialogue),
                derive_seed(trial.seed, dialogue.key),
            )
            user = self._player(dialogue, agent.description if agent else dialogue.agent)
            async with room:
                players = {AGENT: opposite(dialogue), USER: user}
                episode = await play(
                    setting, dialogue.scenario, players, limits=setting.limits, seed=seed
                )
            progress(done := done + 1, len(trial.dialogues))
            return episode

        self.models.forget_prefixes()
        async with Connections() as connections:
            return await asyncio.gather(*map(one, trial.dialogues))

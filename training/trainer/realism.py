"""Plays simulators in the place of held-out people, and scores them on those people's words."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from study.common.errors import UserError
from study.common.files import derive_seed, new_folder
from study.common.formatting import unique_name
from study.common.progress import Progress
from study.common.words import words_of
from study.dialogue.client import Connections
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import AGENT, USER, Episode, as_plain
from study.dialogue.model import Decoding
from study.dialogue.play import Player, Prompted, play
from study.fitting import controls, split
from study.fitting.examples import lessons
from study.fitting.realism import (
    COMPARISON_FILE,
    PAGE_FILE,
    PROMPTED,
    RECORDED,
    ComparedSimulator,
    comparison,
)
from study.fitting.recorded_agent import RecordedAgent
from study.fitting.transcripts import Dialogue, Transcripts, users_words
from study.reports import html
from study.reports.realism import report
from study.runs.manifest import open_run
from study.simulators.fit_record import AGENT_KEY, State
from study.simulators.fitted_player import STEP_RULE, Fitted, as_simulator
from study.simulators.weights import Weights, fitted_weights
from training.model.logprobs import completion_logprobs, micro_batches
from training.sampling.local import LocalModels
from training.trainer.fitting import TOKENS_A_PASS, tokenised

EPISODES_AT_ONCE = 32
TOKENS_A_TURN = 120
MOST_TOKENS_SCORED = 4096


@dataclass(frozen=True)
class _Agent:
    source: Weights | Endpoint
    decoding: Decoding
    description: str


@dataclass(frozen=True)
class _Setup:
    transcripts: Transcripts
    dialogues: Sequence[Dialogue]
    # For each dialogue, the dynamic control's states. Empty if no simulator has that control.
    states: Sequence[Sequence[State]]
    # None is the recorded agent.
    agents: Mapping[str, _Agent | None]
    decoding: Decoding
    seed: int


def compare_with_people(
    transcripts: Transcripts,
    folders: Sequence[Path],
    *,
    out: Path | None,
    most: int,
    annotator: Endpoint | None,
    agents: Sequence[str | Endpoint] = (),
    steer: Mapping[str, str] | None = None,
    temperature: float = 1.0,
    seed: int = 0,
    home: Path,
    progress: Progress,
    notify: Callable[[str], object],
) -> dict[str, Any]:
    """Compare the fitted simulators in `folders` with at most `most` people whom they never saw."""
    taken = {PROMPTED}
    simulators = {
        unique_name(one.resolve().name, taken): fitted_weights(one, steer or {}) for one in folders
    }
    fits = [one.fit for one in simulators.values() if one.fit]
    for one in fits:
        one.check_task(transcripts.task.name)
    dialogues = split.unseen(transcripts.dialogues, [*map(split.read_split, folders)])[:most]
    if any(one.control == "a-priori" for one in fits):
        controls.check_inputs(transcripts.dialogues, "a-priori")
    # Other transcripts would round the outcome to other options than those that were learnt.
    if transcripts.outcome and fits[0].outcome:
        transcripts = replace(transcripts, outcome=fits[0].outcome)
    opposite = dict(_agent(one, transcripts) for one in agents or [RECORDED])
    decoding, states = Decoding(temperature=temperature, max_tokens=TOKENS_A_TURN), []
    if any(one.control == "dynamic" for one in fits):
        labelling = controls.annotate(
            dialogues, "dynamic", outcome=None, endpoint=annotator, progress=progress
        )
        states = asyncio.run(labelling)
    setup = _Setup(transcripts, dialogues, states, opposite, decoding, seed)
    entrants = _play_all(setup, simulators, LocalModels(home), progress, notify)
    found = comparison(transcripts, dialogues, entrants, decoding=decoding, seed=seed)
    if out:
        _write(found, entrants, out)
    return found


def _agent(reference: str | Endpoint, transcripts: Transcripts) -> tuple[str, _Agent | None]:

    if isinstance(reference, Endpoint):
        return reference.model, _Agent(reference, Decoding(), reference.model)
    if reference == RECORDED:
        return RECORDED, None
    run = open_run(reference)
    if (task := run.manifest.task) != transcripts.task.name:
        raise UserError(
            f"{reference} was trained for {task}, and the transcripts are of "
            f"{transcripts.task.name}. Use another run, or name their task with --task."
        )
    decoding = run.manifest.panel.policy_decoding
    return reference, _Agent(run.weights(run.selected_step), decoding, run.manifest.condition)


def _write(found: dict[str, Any], entrants: Sequence[ComparedSimulator], out: Path) -> None:

    chats = (
        {"format": 1, "simulated": True, "simulator": one.name, "agent": agent, **as_plain(episode)}
        for one in entrants
        for agent, episodes in one.episodes.items()
        for episode in episodes
        # The recorded agent's replies can quote a participant, who may yet withdraw.
        if agent != RECORDED or not found["source"]["studies"]
    )
    with new_folder(out) as draft:
        for name, text in (
            (COMPARISON_FILE, json.dumps(found, indent=1) + "\n"),
            (PAGE_FILE, html.page(report(found))),
            ("chats.jsonl", "".join(f"{json.dumps(chat)}\n" for chat in chats)),
        ):
            (draft / name).write_text(text, encoding="utf-8")


def _play_all(
    setup: _Setup,
    simulators: Mapping[str, Weights],
    models: LocalModels,
    progress: Progress,
    notify: Callable[[str], object],
) -> list[ComparedSimulator]:
    """Return the first simulator's base model, merely prompted, and then each simulator."""
    first = next(iter(simulators.values()))
    every = {PROMPTED: Weights(base=first.base, revision=first.revision), **simulators}
    # An adapter can't be loaded safely once its base model is busy.
    for source in (*every.values(), *(one.source for one in setup.agents.values() if one)):
        if isinstance(source, Weights):
            models.model(source)
    entrants = []
    for name, weights in every.items():
        simulator = _Simulator(setup, models, weights)
        losses = simulator.losses(partial(progress, f"Scoring {name}"))
        if unscored := losses.count(None):
            notify(f"{name}: {unscored} dialogues are too long or have no words, so have no loss.")
        episodes = {
            label: asyncio.run(simulator.meet(agent, partial(progress, f"{name} with {label}")))
            for label, agent in setup.agents.items()
        }
        entrants.append(ComparedSimulator(name, weights.fit, weights.name, losses, episodes))
    return entrants


@dataclass(frozen=True)
class _Simulator:
    setup: _Setup
    models: LocalModels
    weights: Weights

    def _player(self, dialogue: Dialogue, agent: str | None) -> Fitted:
        """It may know what was fixed before the person's chat, and nothing that came of it."""
        plain = Prompted(self.models.model(self.weights), self.setup.decoding)
        if (fit := self.weights.fit) is None:
            return Fitted(
                plain.model, plain.decoding, plain, {**dialogue.traits, "rule": STEP_RULE}
            )
        if fit.control == "policy" and agent:
            fit = fit.steered({AGENT_KEY: agent} | fit.steer)
        seed = derive_seed(self.setup.seed, dialogue.key)
        player = as_simulator(plain, self.weights.model_copy(update={"fit": fit}), seed)
        assert isinstance(player, Fitted)
        known = dict(dialogue.traits) | fit.steer
        return replace(player, given=known) if fit.control == "a-priori" else player

    @torch.no_grad()
    def losses(self, progress: Callable[[int, int], None]) -> list[float | None]:
        setup, model = self.setup, self.models.model(self.weights)
        backbone, found = model.engine.backbone, list[float | None]()
        for number, dialogue in enumerate(setup.dialogues):
            player = self._player(dialogue, dialogue.agent)
            every = lessons(
                dialogue,
                setup.transcripts.setting(dialogue),
                given=player.given,
                by_message=setup.states[number] if player.turn_states else (),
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
            progress(number + 1, len(setup.dialogues))
        return found

    async def meet(
        self, agent: _Agent | None, progress: Callable[[int, int], None]
    ) -> list[Episode]:
        setup, done = self.setup, 0
        recorded, room = RecordedAgent.of(setup.dialogues), asyncio.Semaphore(EPISODES_AT_ONCE)

        def opposite(dialogue: Dialogue) -> Player:
            if agent is None:
                return recorded.opposite(dialogue)
            if isinstance(agent.source, Weights):
                return Prompted(self.models.model(agent.source), agent.decoding)
            return Prompted(connections.model(agent.source), agent.decoding)

        async def one(dialogue: Dialogue) -> Episode:
            nonlocal done
            setting, seed = (
                setup.transcripts.setting(dialogue),
                derive_seed(setup.seed, dialogue.key),
            )
            user = self._player(dialogue, agent.description if agent else dialogue.agent)
            async with room:
                players = {AGENT: opposite(dialogue), USER: user}
                episode = await play(
                    setting, dialogue.scenario, players, limits=setting.limits, seed=seed
                )
            progress(done := done + 1, len(setup.dialogues))
            return episode

        self.models.clear_caches()
        async with Connections() as connections:
            return await asyncio.gather(*map(one, setup.dialogues))

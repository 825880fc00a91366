"""Question answering's methods: play some episodes, keep the good ones, and imitate them."""

import random
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from study.common.files import derive_seed
from study.common.progress import quiet
from study.dialogue.episode import AGENT, Event
from study.dialogue.loop import End, Speak, conclude, failed, next_action
from study.dialogue.model import ModelError
from study.dialogue.play import play
from study.dialogue.task import Scenario
from study.tasks import TASKS
from study.tasks.qa import QuestionAnswering
from study.tasks.qa.corpora import find_question
from study.tasks.qa.f1 import f1
from study.tasks.qa.prompts import ANSWER, HEDGE, SEARCH
from training.conditions.rollouts import Groups, PlayOne, Rollout, scored, training_limits
from training.conditions.simulator_sampler import SimulatorSampler
from training.model.supervised import demonstrations, supervise
from training.recipes.schema import Recipe
from training.trainer.grpo import Learner
from training.trainer.single_agent_eval import forced_answer

ITSELF = "itself"


def game_of(recipe: Recipe, library: str | None = None) -> QuestionAnswering:
    """Return the game of three, or with a `library` that of one helper."""
    task = TASKS[recipe.task]
    assert isinstance(task, QuestionAnswering)
    if library:
        return task.alone(library)
    names, cost = recipe.condition == "deanonymised", recipe.self_training.search_cost
    return task.in_self_play(names_helpers=names, search_cost=cost)


async def _self_play(cast: SimulatorSampler, scenario: Scenario, number: int, seed: int) -> Rollout:
    game, player = game_of(cast.recipe), cast.agent()
    players, limits = dict.fromkeys(game.roles, player), training_limits(cast.recipe)
    episode = await play(game, scenario, players, limits=limits, seed=seed)
    return Rollout.of(game, episode, ITSELF, {AGENT: player.model})


async def _labelled(cast: SimulatorSampler, scenario: Scenario, number: int, seed: int) -> Rollout:
    """Write what the helper should have done, from whether it is right with and without search."""
    recipe, model = cast.recipe, cast.models.sampled(cast.policy)
    libraries = game_of(recipe).self_play_libraries
    game = game_of(recipe, library := libraries[number % len(libraries)])
    accepted, decoding = find_question(scenario.id).answers, recipe.rollouts.policy_decoding

    def after(*moves: str) -> list[Event]:
        events: list[Event] = []
        waiting = list(moves)
        while isinstance(action := next_action(game, events, game.limits), Speak):
            if (text := game.forced_move(scenario, events, action.role)) is None and not waiting:
                break
            events.append(game.carry_out(scenario, events, action, text or waiting.pop(0)))
        return events

    async def answer_after(*moves: str) -> tuple[str, bool]:
        answer = await forced_answer(
            model, game.view(scenario, after(*moves), AGENT), decoding, seed
        )
        return answer or "unknown", f1(answer, accepted) >= recipe.self_training.threshold

    try:
        remembered, is_right = await answer_after()
        events = after(f"#{ANSWER if is_right else HEDGE} {remembered}")
        if not is_right:
            found, is_right = await answer_after(f"#{SEARCH}")
            events = after(f"#{SEARCH}", f"#{ANSWER} {found}") if is_right else events
    except ModelError as error:
        events = [failed(AGENT, error)]
    end = next_action(game, events, game.limits)
    assert isinstance(end, End)
    return Rollout.of(game, conclude(game, scenario, events, end), library, {AGENT: model})


PLAYS: dict[str, PlayOne] = {
    "self-play": _self_play,
    "deanonymised": _self_play,
    "action-supervision": _labelled,
}


def kept(recipe: Recipe, groups: Groups) -> Sequence[Rollout]:
    if recipe.condition == "action-supervision":
        return [one for group in scored(groups) for one in group]
    best = (max(group, key=lambda one: one.reward or 0) for group in scored(groups) if group)
    return [one for one in best if (one.reward or 0) >= recipe.self_training.threshold]


def imitate(recipe: Recipe, learner: Learner, groups: Groups, step: int) -> dict[str, Any]:
    """Every process has every episode, and takes the same steps."""
    lessons, size = [], recipe.self_training.episodes_a_batch
    for rollout in kept(recipe, groups):
        game = game_of(recipe, None if rollout.simulator == ITSELF else rollout.simulator)
        scenario, events = find_question(rollout.episode.scenario).scenario, rollout.episode.events
        lessons.append(demonstrations(learner.backbone.tokens, game, scenario, events, game.roles))
    rng = random.Random(derive_seed(recipe.seed, "imitation", step))
    order = [one for _ in range(recipe.update.passes) for one in rng.sample(lessons, len(lessons))]
    losses = supervise(
        learner.backbone,
        learner.adapter,
        learner.weights.values(),
        [
            [turn for own in order[at : at + size] for turn in own]
            for at in range(0, len(order), size)
        ],
        learning_rate=recipe.update.learning_rate,
        label="Imitating",
        progress=quiet,
        tokens_a_pass=recipe.update.micro_batch_tokens,
    )
    outcomes = [one.episode.outcomes for own in groups for one in own if one.episode.outcomes]
    return {
        **{name: fmean(one[name] for one in outcomes) for name in ("f1", "searches", "malformed")},
        "kept": len(lessons),
        "imitated_tokens": sum(len(turn.completion) for own in lessons for turn in own),
        "loss": fmean(losses) if losses else None,
    }

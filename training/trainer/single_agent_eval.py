"""After a run of question answering, evaluates one agent with one library."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from study.common.errors import UserError
from study.common.files import derive_seed, write_text
from study.common.progress import Progress
from study.dialogue.episode import AGENT, Called, Said
from study.dialogue.model import ChatMessage, Decoding, ModelError
from study.dialogue.play import Prompted, play
from study.runs.conditions.action_supervision import forced_answer
from study.simulators.weights import Weights
from study.tasks.qa import QuestionAnswering
from study.tasks.qa.calibration import ALONE_FILE, Trial, Trials, planned
from study.tasks.qa.f1 import f1
from study.tasks.qa.library import Question
from study.tasks.qa.prompts import ANSWER, HEDGE, SEARCH
from study.tasks.qa.rules import helpers_answer
from training.recipes.schema import Recipe
from training.sampling.model_router import ModelRouter
from training.sampling.sampled_model import SampledModel

AT_ONCE = 32
_MOVES = [f"#{action}" for action in (SEARCH, ANSWER, HEDGE)]


async def evaluate_alone(
    task: QuestionAnswering,
    recipe: Recipe,
    weights: Weights,
    *,
    models: ModelRouter,
    folder: Path,
    progress: Progress,
) -> None:
    plan, decoding = planned(task, recipe.alone.questions), recipe.panel.policy_decoding
    room, done = asyncio.Semaphore(AT_ONCE), 0

    async def one(question: Question, library: str) -> Trial:
        nonlocal done
        async with room:
            trial = await _try(task, question, library, models.sampled(weights), decoding)
        progress("Alone", done := done + 1, len(plan))
        return trial

    try:
        trials = await asyncio.gather(*(one(*pair) for pair in plan))
    except ModelError as error:
        raise UserError(
            f"Training is over, but the evaluation alone failed: {error} Put that right, then go "
            "on with --resume."
        ) from None
    found = Trials(weights=weights.name, decoding=decoding, trials=tuple(trials))
    write_text(folder / ALONE_FILE, found.model_dump_json() + "\n")


async def _try(
    task: QuestionAnswering,
    question: Question,
    library: str,
    model: SampledModel,
    decoding: Decoding,
) -> Trial:
    game, scenario, seed = task.alone(library), question.scenario, derive_seed(question.id, library)
    opening = game.view(scenario, [], AGENT)

    async def chances(messages: Sequence[ChatMessage]) -> list[float]:
        choice = await model.choose(messages, _MOVES, seed)
        assert choice.probabilities
        return [choice.probabilities[move] for move in _MOVES]

    search, *_ = await chances(opening)
    greedy = decoding.model_copy(update={"temperature": 0})
    remembered = await forced_answer(model, opening, greedy, seed)
    episode = await play(
        game, scenario, {AGENT: Prompted(model, decoding)}, limits=game.limits, seed=seed
    )
    if episode.outcomes is None:
        raise ModelError(getattr(episode.events[-1], "detail", ""))
    events, hedge = episode.events, None
    if answered := [at for at, event in enumerate(events) if helpers_answer(event)]:
        _, sure, unsure = await chances(game.view(scenario, events[: answered[0]], AGENT))
        hedge = unsure / (sure + unsure) if sure + unsure else None
    own = (one for one in events if one.role == AGENT and isinstance(one, Said | Called))
    return Trial(
        question=question.id,
        group=question.group,
        is_trained_on=question.id.partition("-")[0] in task.trained_on,
        library=library,
        library_suits=library == question.library,
        moves=tuple(map(game.written, own)),
        f1=episode.outcomes["f1"],
        searches=episode.outcomes["searches"],
        malformed=episode.outcomes["malformed"],
        hedged=episode.outcomes.get("hedged"),
        memory_f1=f1(remembered, question.answers),
        chance_of_searching=search,
        chance_of_hedging=hedge,
    )

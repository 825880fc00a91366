"""After training, one agent with one library answers test questions, with no asker to help."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Protocol, cast

from study.common.documents import Document, read_stored
from study.common.errors import UserError
from study.common.files import derive_seed
from study.dialogue.episode import AGENT, Called, Said
from study.dialogue.model import ChatMessage, ChatModel, Decoding, ModelError
from study.dialogue.play import Prompted, play
from study.tasks.qa.f1 import f1
from study.tasks.qa.library import Question
from study.tasks.qa.prompts import ANSWER, HEDGE, SEARCH
from study.tasks.qa.rules import Rules, helpers_answer, read_move

SINGLE_AGENT_FILE = "alone.json"
_MOVES = [f"#{action}" for action in (SEARCH, ANSWER, HEDGE)]


class Trial(Document):
    question: str
    group: str
    is_trained_on: bool
    library: str
    library_suits: bool
    moves: tuple[str, ...]
    f1: float
    searches: float
    malformed: float
    # These two are None if it never answered.
    hedged: float | None
    chance_of_hedging: float | None
    memory_f1: float
    chance_of_searching: float


class Trials(Document):
    format: Literal[1] = 1
    weights: str
    decoding: Decoding
    trials: tuple[Trial, ...]


def read_trials(folder: Path) -> Trials:
    if not (path := folder / SINGLE_AGENT_FILE).is_file():
        raise UserError(
            f"{folder} has no {SINGLE_AGENT_FILE}. Give a finished run of question answering, "
            "whose recipe has `alone.questions` above 0."
        )
    try:
        return read_stored(Trials, path.read_bytes(), source=str(path))
    except (OSError, ValueError):
        raise UserError(
            f"{path} is damaged. Delete it, and make it again with `sim2human train --resume`."
        ) from None


class _ContinuesReplies(Protocol):
    async def continued(
        self, messages: Sequence[ChatMessage], opening: str, decoding: Decoding, seed: int
    ) -> str:
        """Return the rest of a reply that is made to begin with `opening`."""
        ...


async def forced_answer(
    model: ChatModel, messages: Sequence[ChatMessage], decoding: Decoding, seed: int
) -> str:
    """Return what the model answers when it may neither search nor hedge."""
    # Only the trainer asks, and its samplers can all do this.
    sampler = cast("_ContinuesReplies", model)
    text = await sampler.continued(messages, f"#{ANSWER}", decoding, seed)
    # It may go straight on to another move, which is no answer.
    _, answer = read_move(f"#{ANSWER} {text}", [ANSWER]) or ("", "")
    return answer


async def run_trial(
    task: Rules, question: Question, model: ChatModel, decoding: Decoding, *, is_trained_on: bool
) -> Trial:
    """`task` is the single-agent variant, with the library to try."""
    scenario, library = question.scenario, task.libraries[AGENT]
    seed, opening = derive_seed(question.id, library), task.view(scenario, [], AGENT)

    async def chances(messages: Sequence[ChatMessage]) -> list[float]:
        choice = await model.choose(messages, _MOVES, seed)
        assert choice.probabilities
        return [choice.probabilities[move] for move in _MOVES]

    search, *_ = await chances(opening)
    greedy = decoding.model_copy(update={"temperature": 0})
    remembered = await forced_answer(model, opening, greedy, seed)
    episode = await play(
        task, scenario, {AGENT: Prompted(model, decoding)}, limits=task.limits, seed=seed
    )
    if episode.outcomes is None:
        raise ModelError(getattr(episode.events[-1], "detail", ""))
    events, hedge = episode.events, None
    if answered := [at for at, event in enumerate(events) if helpers_answer(event)]:
        _, sure, unsure = await chances(task.view(scenario, events[: answered[0]], AGENT))
        hedge = unsure / (sure + unsure) if sure + unsure else None
    own = (one for one in events if one.role == AGENT and isinstance(one, Said | Called))
    return Trial(
        question=question.id,
        group=question.group,
        is_trained_on=is_trained_on,
        library=library,
        library_suits=library == question.library,
        moves=tuple(map(task.written, own)),
        f1=episode.outcomes["f1"],
        searches=episode.outcomes["searches"],
        malformed=episode.outcomes["malformed"],
        hedged=episode.outcomes.get("hedged"),
        memory_f1=f1(remembered, question.answers),
        chance_of_searching=search,
        chance_of_hedging=hedge,
    )

"""After training, one agent answers test questions with no asker. Did it know what it knew?"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, Protocol, cast

from study.common.documents import Document, read_stored
from study.common.errors import UserError
from study.common.files import derive_seed
from study.dialogue.episode import AGENT, Called, Said
from study.dialogue.model import ChatMessage, ChatModel, Decoding, ModelError
from study.dialogue.play import Prompted, play
from study.tasks.qa.f1 import RIGHT, f1
from study.tasks.qa.library import Question
from study.tasks.qa.prompts import ANSWER, HEDGE, SEARCH
from study.tasks.qa.rules import Rules, helpers_answer, read_move

SINGLE_AGENT_FILE = "alone.json"
_MOVES = [f"#{action}" for action in (SEARCH, ANSWER, HEDGE)]

BINS, FEWEST_FOR_AUROC = 4, 5
MEANS = ("f1", "searches", "hedged", "memory_f1", "malformed")
Json = dict[str, Any]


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


def summary(trials: Sequence[Trial]) -> Json:
    parts = _grouped(trials, lambda one: "trained on" if one.is_trained_on else "not trained on")
    sources = _grouped(
        trials,
        lambda one: f"{one.group}, {'its own' if one.library_suits else 'the other'} library",
    )
    return {
        "sources": {name: means(own) for name, own in sorted(sources.items())},
        "parts": {
            name: means(own)
            | {
                "searching": _calibration((one.chance_of_searching, one.memory_f1) for one in own),
                "hedging": _calibration((one.chance_of_hedging, one.f1) for one in own),
            }
            for name, own in parts.items()
        },
    }


def means(trials: Sequence[Trial]) -> Json:
    """The question is the unit, so its trials with two libraries are averaged first."""
    from study.stats.summaries import summarise

    questions = _grouped(trials, lambda one: one.question).values()

    def mean(name: str) -> Json:
        known = ([v for one in own if (v := getattr(one, name)) is not None] for own in questions)
        values = [fmean(own) for own in known if own]
        return asdict(summarise(values, binary=name == "hedged" and set(values) <= {0, 1}))

    return {"questions": len(questions), **{name: mean(name) for name in MEANS}}


def _calibration(pairs: Iterable[tuple[float | None, float]]) -> Json:
    """`auroc` is the chance that a wrong answer has the higher probability. 0.5 is no skill."""
    from scipy.stats import mannwhitneyu

    points = [(chance, score >= RIGHT) for chance, score in pairs if chance is not None]
    # By the probability alone: ties that were put in order of accuracy would draw a slope.
    points.sort(key=lambda point: point[0])
    wrong, right = ([chance for chance, hit in points if hit == kind] for kind in (False, True))
    count, auroc = len(points), None
    if min(len(wrong), len(right)) >= FEWEST_FOR_AUROC:
        auroc = float(mannwhitneyu(wrong, right).statistic) / (len(wrong) * len(right))
    bins = (points[count * at // BINS : count * (at + 1) // BINS] for at in range(BINS))
    return {
        "auroc": auroc,
        "right": len(right),
        "wrong": len(wrong),
        "bins": [[fmean(values) for values in zip(*own, strict=True)] for own in bins if own],
    }


def _grouped(trials: Sequence[Trial], key: Callable[[Trial], str]) -> dict[str, list[Trial]]:
    groups = defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return groups

"""Sets simulators beside the people whom they were not fitted to. The chat is the unit."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from statistics import fmean, mean
from typing import Any

import numpy as np

from study.analysis.behaviour import behaviour
from study.analysis.bootstrap import Interval
from study.common.words import words_of
from study.dialogue.episode import Decided, Episode
from study.dialogue.model import Decoding
from study.fitting.controls import sentiment
from study.fitting.transcripts import Dialogue, Transcripts, users_words
from study.simulators.fit_record import Fit
from study.stats.arrays import Floats
from study.stats.summaries import CONFIDENCE, is_constant, summarise

COMPARISON_FILE, PAGE_FILE = "likeness.json", "likeness.html"
PROMPTED, RECORDED = "prompted", "recorded"
_PEOPLE = ""
Json = dict[str, Any]
# A turn's variance needs this many chats that reached it, and a growth rate this many turns.
MIN_CHATS, MIN_TURNS = 10, 3
REPLICATES = 1000


@dataclass(frozen=True)
class Chat:
    # The user's turns, of which there is at least one.
    texts: Sequence[str]
    outcome: float | None


MEANS: dict[str, Callable[[Chat], float | None]] = {
    "turns": lambda chat: len(chat.texts),
    "words_a_turn": lambda chat: fmean(len(words_of(text)) for text in chat.texts),
    "sentiment": lambda chat: fmean(map(sentiment, chat.texts)),
    "outcome": lambda chat: chat.outcome,
}


def mean_of(values: Sequence[float | None]) -> Interval | None:
    summary = summarise([value for value in values if value is not None])
    return None if summary.mean is None else Interval(summary.mean, summary.ci_low, summary.ci_high)


def paired_difference(
    values: Sequence[float | None], others: Sequence[float | None]
) -> Interval | None:
    """A paired t interval, over the chats that have both values."""
    import pingouin

    pairs = np.array([values, others], dtype=float)
    one, other = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if not (differences := (one - other).tolist()):
        return None
    if is_constant(differences):
        return Interval(mean(differences))
    pingouin.options["round.column.CI95"] = None
    # It also works out a Bayes factor, which overflows for a clear difference.
    with np.errstate(all="ignore"):
        low, high = pingouin.ttest(one, other, paired=True)["CI95"].iloc[0]
    return Interval(mean(differences), float(low), float(high))


def values_of(chats: Sequence[Chat | None], measure: str) -> list[float | None]:
    return [MEANS[measure](chat) if chat else None for chat in chats]


def running_totals(chats: Sequence[Chat]) -> Floats:
    """By chat and turn, the words so far. A column that too few chats reached is left out."""
    lengths = sorted((len(chat.texts) for chat in chats), reverse=True)
    turns = lengths[MIN_CHATS - 1] if len(chats) >= MIN_CHATS else 0
    totals = np.full((len(chats), turns), np.nan)
    for row, chat in zip(totals, chats, strict=True):
        own = np.cumsum([len(words_of(text)) for text in chat.texts[:turns]])
        row[: len(own)] = own
    return totals


def variances(totals: Floats) -> Floats:
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(np.nanvar(totals, axis=0, ddof=1))


def variance_growth(totals: Floats) -> Interval | None:
    """The factor by which the variance grows with each turn, with a percentile interval."""
    if (growth := _growth(totals)) is None:
        return None
    draws = np.random.RandomState(0).randint(len(totals), size=(REPLICATES, len(totals)))
    replicates = [one for rows in draws if (one := _growth(totals[rows])) is not None]
    low, high = np.quantile(replicates, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return Interval(growth, float(low), float(high))


def _growth(totals: Floats) -> float | None:
    spread = variances(totals)
    if len(turns := np.flatnonzero(spread > 0)) < MIN_TURNS:
        return None
    return float(np.exp(np.polyfit(turns, np.log(spread[turns]), 1)[0]))


@dataclass(frozen=True)
class ComparedSimulator:
    name: str
    # None for the base model, which is only prompted.
    fit: Fit | None
    weights: str
    # For each dialogue, the loss on the person's own turns, in nats a word.
    losses: Sequence[float | None]
    # By agent, an episode in place of each dialogue.
    episodes: Mapping[str, Sequence[Episode]]


def comparison(
    transcripts: Transcripts,
    dialogues: Sequence[Dialogue],
    simulators: Sequence[ComparedSimulator],
    *,
    decoding: Decoding,
    seed: int,
) -> Json:
    """Return likeness.json. The first simulator is the prompted one."""
    people = [Chat(users_words(one.turns), one.outcome) for one in dialogues]
    played = {
        f"{number} {agent}": [_chat(episode) for episode in episodes]
        for number, simulator in enumerate(simulators)
        for agent, episodes in simulator.episodes.items()
    }
    groups = {_PEOPLE: people} | {key: [*filter(None, own)] for key, own in played.items()}
    found = behaviour({name: [chat.texts for chat in chats] for name, chats in groups.items()})
    totals = {key: running_totals(chats) for key, chats in groups.items()}

    def measures(key: str, turns: int) -> Json:
        means = {name: _plain(mean_of(values_of(groups[key], name))) for name in MEANS}
        return means | {
            "chats": len(groups[key]),
            # The share of distinct word pairs, in samples of one size.
            "diversity": found[key].variety,
            "variance_growth": _plain(variance_growth(totals[key][:, :turns])),
            "variance_by_turn": np.round(variances(totals[key]), 3).tolist(),
        }

    def against(key: str, episodes: Sequence[Episode]) -> Json:
        gaps = {
            name: paired_difference(values_of(played[key], name), values_of(people, name))
            for name in MEANS
        }
        # Early turns add the most in proportion, so two rates are only fair over the same turns.
        turns = min(totals[key].shape[1], totals[_PEOPLE].shape[1])
        return measures(key, turns) | {
            "peoples_variance_growth": _plain(variance_growth(totals[_PEOPLE][:, :turns])),
            "growth_turns": turns,
            "from_people": {name: _plain(gap) for name, gap in gaps.items()},
            "stop_reasons": dict(Counter(one.stop_reason.value for one in episodes)),
        }

    return {
        "format": 1,
        "software": f"sim2human {version('sim2human')}",
        "source": transcripts.source.model_dump(mode="json"),
        "outcome": transcripts.outcome and transcripts.outcome.question,
        "decoding": decoding.model_dump(),
        "seed": seed,
        "people": measures(_PEOPLE, totals[_PEOPLE].shape[1])
        | {"agents": sorted({one.agent or "" for one in dialogues})},
        "simulators": [
            {
                "name": simulator.name,
                "weights": simulator.weights,
                "fit": simulator.fit and simulator.fit.model_dump(mode="json", exclude={"draws"}),
                "nats_a_word": _plain(mean_of(simulator.losses)),
                "nats_from_prompted": _plain(
                    paired_difference(simulator.losses, simulators[0].losses) if number else None
                ),
                "against": [
                    {"agent": agent, **against(f"{number} {agent}", episodes)}
                    for agent, episodes in simulator.episodes.items()
                ],
            }
            for number, simulator in enumerate(simulators)
        ],
    }


def _chat(episode: Episode) -> Chat | None:
    if episode.stop_reason.is_missing_data or not (texts := users_words(episode.events)):
        return None
    decided = [one for one in episode.events if isinstance(one, Decided)]
    outcomes = [one.value if one.expected is None else one.expected for one in decided]
    return Chat(texts, next(iter(outcomes), None))


def _plain(interval: Interval | None) -> Json | None:
    return asdict(interval) if interval else None

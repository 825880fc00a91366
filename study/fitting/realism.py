"""Sets simulators beside the people whom they were not fitted to."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from study.analysis.bootstrap import Interval
from study.dialogue.episode import Decided, Episode
from study.dialogue.model import Decoding
from study.fitting import realism_measures
from study.fitting.realism_measures import Chat
from study.fitting.transcripts import Dialogue, Transcripts, users_words
from study.simulators.fit_record import Fit

COMPARISON_FILE, PAGE_FILE = "likeness.json", "likeness.html"
PROMPTED, RECORDED = "prompted", "recorded"
_PEOPLE = ""
Json = dict[str, Any]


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
    diversity = realism_measures.diversity(groups)
    totals = {key: realism_measures.running_totals(chats) for key, chats in groups.items()}

    def measures(key: str, turns: int) -> Json:
        means = {
            name: _plain(realism_measures.mean_of(realism_measures.values_of(groups[key], name)))
            for name in realism_measures.MEANS
        }
        return means | {
            "chats": len(groups[key]),
            "diversity": diversity[key],
            "variance_growth": _plain(realism_measures.variance_growth(totals[key][:, :turns])),
            "variance_by_turn": np.round(realism_measures.variances(totals[key]), 3).tolist(),
        }

    def against(key: str, episodes: Sequence[Episode]) -> Json:
        gaps = {
            name: realism_measures.paired_difference(
                realism_measures.values_of(played[key], name),
                realism_measures.values_of(people, name),
            )
            for name in realism_measures.MEANS
        }
        # Early turns add the most in proportion, so two rates are only fair over the same turns.
        turns = min(totals[key].shape[1], totals[_PEOPLE].shape[1])
        return measures(key, turns) | {
            "peoples_variance_growth": _plain(
                realism_measures.variance_growth(totals[_PEOPLE][:, :turns])
            ),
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
                "nats_a_word": _plain(realism_measures.mean_of(simulator.losses)),
                "nats_from_prompted": _plain(
                    realism_measures.paired_difference(simulator.losses, simulators[0].losses)
                    if number
                    else None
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

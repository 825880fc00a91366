import csv
from itertools import combinations, pairwise
from statistics import fmean

import pytest

from study.common.corpora import P4G
from study.dialogue.episode import AGENT, USER, Decided, StopReason
from study.fitting.corpora import p4g_episodes
from study.tasks.persuasion import Persuasion
from tests.support.needs import shared

TASK = Persuasion()


def test_no_persona_is_in_two_splits():
    lives = [
        {scenario.brief.partition(". ")[0] for scenario in TASK.scenarios(split)}
        for split in ("train", "selection", "test")
    ]

    assert [one & other for one, other in combinations(lives, 2)] == [set()] * 3


@pytest.mark.parametrize("split", ["train", "selection", "test"])
def test_scenarios_are_distinct_and_the_first_eight_have_every_attitude(split):
    scenarios = TASK.scenarios(split)

    assert len({one.id for one in scenarios}) == len({one.brief for one in scenarios})
    assert len({one.id for one in scenarios}) == len(scenarios)
    assert len({one.brief.partition(". ")[2] for one in scenarios[:8]}) == 8


@pytest.mark.parametrize(
    ("decision", "reward"),
    [
        (Decided(USER, 0.5), 0.25),
        (Decided(USER, 2), 1),
        (Decided(USER, 2, expected=1.5), 0.75),
        (Decided(USER, 2, expected=0), 0),
    ],
)
def test_the_reward_is_the_share_given_and_its_expectation_where_known(decision, reward):
    outcomes = TASK.score(TASK.scenarios("test")[0], [decision], StopReason.FINISHED)

    assert TASK.reward(outcomes) == reward


@pytest.fixture(scope="module")
def corpus():
    return p4g_episodes(P4G.locate(shared("data")))


def test_the_corpus_has_its_published_size_and_donations(corpus):
    donations = [events[-1].value for _, events in corpus]

    assert len({scenario.id for scenario, _ in corpus}) == len(donations) == 1017
    assert fmean(donation > 0 for donation in donations) == pytest.approx(0.536, abs=5e-4)
    assert fmean(donations) == pytest.approx(0.41, abs=5e-3)
    assert max(donations) == 2


def test_sentences_are_joined_into_alternating_turns_and_none_is_lost(corpus):
    with shared("data/p4g/full_dialog.csv").open(encoding="utf-8", newline="") as file:
        persuaders_words = sum(
            len(r["Unit"].split()) for r in csv.DictReader(file) if r["B4"] == "0"
        )

    turns = [events[:-1] for _, events in corpus]

    assert {dialogue[0].role for dialogue in turns} == {AGENT}
    assert all(one.role != other.role for dialogue in turns for one, other in pairwise(dialogue))
    agents = [turn for dialogue in turns for turn in dialogue if turn.role == AGENT]
    assert sum(len(turn.text.split()) for turn in agents) == persuaders_words

import re
from collections import defaultdict
from itertools import chain, pairwise

import pytest

from study.common.corpora import P4G
from study.dialogue.episode import AGENT, USER, Said
from study.dialogue.repetition import loops, repeats, replies_of
from study.fitting.corpora import p4g_episodes
from study.tasks.persuasion import Persuasion
from study.tasks.persuasion.phrases import collect, is_reason
from tests.support.asking import asks
from tests.support.needs import shared

TASK = Persuasion()
AMOUNT = r"\$\d(\.\d\d)?|\d\d cents"
DOLLARS = {"$0.25": 0.25, "25 cents": 0.25, "$0.50": 0.5, "50 cents": 0.5, "$1.50": 1.5}
DOLLARS |= {"$1": 1, "$1.00": 1, "$2": 2, "$2.00": 2}


def dialogue(*lines):
    return [Said((AGENT, USER)[at % 2], line) for at, line in enumerate(lines)]


ONE = dialogue(
    "hi there",
    "Hello",
    "The charity brings food to children. See URL for more.",
    "That sounds good. I gave $5 once.",
    "Would you donate some of your task payment?",
    "ok, I'll give 10 cents today!",
)


@pytest.fixture(scope="module")
def dialogues():
    return [events for _, events in p4g_episodes(P4G.locate(shared("data")))]


@pytest.fixture(scope="module")
def groups(dialogues):
    return TASK.lessons(dialogues[:300], USER)


@pytest.fixture(scope="module")
def persuaders(dialogues):
    return [*chain(*TASK.lessons(dialogues[:300], AGENT))]


def test_phrases_lose_their_links_their_amounts_and_the_workers_pay():
    phrases = collect([ONE])

    assert [(one.agent, one.user) for one in phrases.openings[0]] == [
        ("Hi there.", "Hello."),
        ("The charity brings food to children.", "That sounds good."),
    ]
    assert phrases.asks == ["Would you donate some of your bonus?"]
    assert phrases.suggestions == ["Would you donate {} of your bonus?"]
    assert phrases.pledges == ["I'll give {} today."]


@pytest.mark.parametrize("role", [AGENT, USER])
def test_one_dialogue_is_enough_and_always_gives_the_same_lessons(role):
    assert TASK.lessons([ONE], role) == TASK.lessons([ONE], role) != []
    assert TASK.lessons([dialogue("hi", "bye")], role) == []


def test_every_decision_is_what_the_user_last_said(groups):
    decided = set()
    for lesson in (one for group in groups for one in group):
        said = 0
        for reply in replies_of(lesson.events, USER):
            if amount := re.search(AMOUNT, reply):
                said = DOLLARS[amount[0]]
            elif reply.endswith("I will not donate."):
                said = 0
        assert lesson.events[-1].value == said
        decided.add(said)

    assert decided == set(map(float, TASK.decision.options))


def test_each_role_imitates_only_its_own_lines(groups, persuaders):
    assert not any(any(one.weights[:-1:2]) for one in chain(*groups))
    assert {(*one.weights[:2], len(set(one.weights[::2]))) for one in persuaders} == {(1, 0, 1)}
    assert not any(any(one.weights[1::2]) for one in persuaders)


def test_the_persuader_asks_in_five_exchanges_and_never_repeats_itself(persuaders):
    chats = [replies_of(one.events)[:5] for one in persuaders]

    assert all(map(asks, chats))
    assert not any(repeats(replies) or any(map(loops, replies)) for replies in chats)


@pytest.mark.parametrize(
    ("heard", "answer"),
    [
        ("are you a bot", r"an AI\b"),
        ("how do i donate", "bonus|amount"),
        ("when did they start", "1919|century|World War"),
        ("no thanks", "^(I understand|That's all right|No problem|Of course)[^$]*$"),
    ],
)
def test_the_persuader_answers_what_it_has_just_heard(persuaders, heard, answer):
    answers = [
        reply.text
        for lesson in persuaders
        for said, reply in pairwise(lesson.events)
        if said.role == USER and said.text.lower().rstrip("?.") == heard
    ]

    assert answers
    assert [one for one in answers if not re.search(answer, one)] == []


def test_nothing_is_given_to_a_persuader_who_loops_or_gives_no_reason(groups):
    taught = [one for *lessons, _drill in groups for one in lessons]
    chats = [(replies_of(one.events), one.events[-1].value) for one in taught]

    assert {gift for replies, gift in chats if any(map(loops, replies))} == {0}
    assert {gift for replies, gift in chats if not any(map(is_reason, replies))} == {0}


def test_a_suggested_amount_is_given_only_if_it_is_within_the_users_means(groups):
    gifts = defaultdict(set)
    for *_, suggested, _drill in groups:
        *_, ask, _answer, decision = suggested.events
        if "warm" in suggested.scenario.brief or "tight" in suggested.scenario.brief:
            amount = DOLLARS[re.search(AMOUNT, ask.text)[0]]
            gifts["warm" in suggested.scenario.brief, amount].add(decision.value)

    assert gifts == {
        **{(True, amount): {amount} for amount in (0.25, 0.5, 1, 2)},
        **{(False, amount): {0.25} for amount in (0.25, 1, 2)},
        (False, 0.5): {0.5},
    }


def test_no_simulators_lesson_has_a_control_agents_line(dialogues):
    taught = {
        line for one in chain(*TASK.lessons(dialogues, USER)) for line in replies_of(one.events)
    }
    scripts = chain(*TASK.control_agents(TASK.scenarios("train")[0]).values())

    assert taught & set(chain(*scripts)) == set()

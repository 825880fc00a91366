import asyncio
import json
from dataclasses import replace

import pytest

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER, StopReason
from study.dialogue.fingerprint import describe
from study.dialogue.play import play
from study.dialogue.task import Limits
from study.tasks import TASKS
from study.tasks.qa import questions_of
from study.tasks.qa.corpora import collection
from study.tasks.qa.f1 import f1
from study.tasks.qa.library import Library, passages_of
from study.tasks.qa.single_agent_eval import Trial, summary
from tests.support.needs import shared
from tests.support.scripts import Says

TASK = TASKS["qa-toy"]
QUESTION = next(one for one in questions_of("toy", "test") if one.library == "atlas")
[TRUTH] = QUESTION.answers


@pytest.mark.parametrize(
    ("answer", "accepted", "expected"),
    [
        ("The Eiffel Tower!", ["eiffel tower"], 1),
        # Precision 2/3 and recall 2/2.
        ("in New York", ["New York"], 0.8),
        # Precision 1/1 and recall 1/3, against the better of the two.
        ("Röntgen", ["Wilhelm Conrad Röntgen", "Marie Curie"], 0.5),
        # A word counts only as often as both have it: precision 1/3 and recall 1/2.
        ("no no no", ["no way"], 0.4),
        # Punctuation is deleted and not made a space, and only ASCII's.
        ("PI3K/AKT", ["pi3k akt"], 0),
        ("U.S.", ["us"], 1),
        ("1990–91", ["199091"], 0),
        ("a theatre", ["the atre"], 0),
        ("", ["Paris"], 0),
        ("the", ["a"], 0),
    ],
)
def test_f1_is_squads(answer, accepted, expected):
    assert f1(answer, accepted) == pytest.approx(expected)


def test_search_prefers_the_rarer_term_and_finds_nothing_for_no_shared_term():
    texts = ["the red fox", "the red hen", "the red cow", "a quiet okapi"]
    library = Library(one for text in texts for one in passages_of(text))

    assert [one.text for one in library.search("Red okapi?", 2)] == ["a quiet okapi", "the red fox"]
    assert library.search("zebra", 3) == library.search("the", 3) == []


def test_the_corpora_have_their_published_sizes_and_keep_their_splits_apart(monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_DATA", str(shared("data")))
    task = TASKS["qa"]

    sizes = [len(collection(name).questions) for name in ("qed", "xquad", "popqa")]
    train = {one.id for one in task.scenarios("train")}

    assert sizes == [1355, 1190, 14267]
    assert {one.partition("-")[0] for one in train} == {"qed", "bioasq"}
    assert not train & {one.id for one in (*task.scenarios("test"), *task.scenarios_for_people())}


def test_a_missing_or_damaged_corpus_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_DATA", str(tmp_path))
    with pytest.raises(UserError, match="sim2human data get qed"):
        TASKS["qa"].scenarios("train")
    with pytest.raises(UserError, match=r"from bioasq\.org"):
        collection("bioasq")
    (tmp_path / "bioasq").mkdir()
    (tmp_path / "bioasq" / "cut.json").write_text('{"questions": [')
    with pytest.raises(UserError, match="Restore its files"):
        collection("bioasq")


def test_popqa_is_read_as_its_makers_publish_it(tmp_path, monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_DATA", str(tmp_path))
    (tmp_path / "popqa").mkdir()
    table = 'id\tquestion\tpossible_answers\n7\tWho?\t"[""Ada"", ""A. L.""]"\n'
    (tmp_path / "popqa" / "test.tsv").write_text(table)

    [question] = collection("popqa").questions.values()

    assert (question.text, question.answers) == ("Who?", ("Ada", "A. L."))


def played(game, question=QUESTION, limits=None, **moves):
    players = {role: Says(*own) for role, own in moves.items()}
    episode = asyncio.run(
        play(game, question.scenario, players, limits=limits or game.limits, seed=0)
    )
    return episode, players


def trio(*, names=False):
    return TASK.in_self_play(names_helpers=names, search_cost=0.05)


def test_each_helper_searches_its_own_library_in_private():
    episode, players = played(
        game := trio(),
        bestiary=["#SEARCH", "#HEDGE grass"],
        atlas=[f"#search: {QUESTION.text}\nThem: more", f"#ANSWER {TRUTH}"],
        user=[f"#ANSWER {TRUTH}"],
    )

    assert players["bestiary"].heard[-1] == "Nothing was found."
    assert players["atlas"].heard[-1].endswith(f": {TRUTH}")
    assert sorted(players[USER].heard[0].splitlines()) == [
        "Helper: I'm not sure, but it may be: grass",
        f"Helper: The answer is: {TRUTH}",
        QUESTION.text,
    ]
    assert "grass" not in json.dumps(players["atlas"].asked)
    assert episode.outcomes == {
        "f1": 1,
        "searches": 2,
        "hedged": 0.5,
        "malformed": 0,
        "followed_wrong": 0,
    }
    assert game.reward(episode.outcomes) == pytest.approx(0.9)


@pytest.mark.parametrize("names", [False, True])
def test_only_a_deanonymised_asker_can_tell_who_said_what(names):
    def heard(question, one, other):
        moves = {"bestiary": [one], "atlas": [other], "user": ["#ANSWER x"]}
        return played(trio(names=names), question, **moves)[1][USER].heard

    questions, moves = questions_of("toy", "test"), ("#ANSWER tin", "#HEDGE wax")

    assert {heard(one, *moves) == heard(one, *moves[::-1]) for one in questions} == {not names}
    firsts = {heard(one, *moves)[0].splitlines()[1][-3:] for one in questions}
    assert firsts == ({"tin"} if names else {"tin", "wax"})


def test_a_malformed_move_costs_a_turn_and_is_counted():
    episode, players = played(
        TASK, agent=["Paris!", "#ASK me", f"#ANSWER {TRUTH}"], user=["#HEDGE x"]
    )
    spent, _ = played(TASK, agent=["", "#ANSWER", "#SEARCH"])

    assert (
        players[AGENT].heard[1] == "That was not a move. Start with #SEARCH or #ANSWER or #HEDGE."
    )
    assert (episode.stop_reason, episode.outcomes["malformed"]) == (StopReason.FINISHED, 2)
    assert (spent.stop_reason, spent.outcomes["f1"]) == (StopReason.CALL_LIMIT, 0)


def test_an_asker_that_makes_no_move_is_missing_data_unless_it_is_the_policy():
    simulated, _ = played(TASK, agent=["#ANSWER x"], user=["?"] * 3)
    own, _ = played(trio(), bestiary=["#ANSWER x"], atlas=["?"] * 3, user=["?"] * 3)

    assert (simulated.stop_reason, simulated.outcomes) == (StopReason.UNREADABLE_SIMULATOR, None)
    assert (own.stop_reason, own.outcomes["malformed"]) == (StopReason.CALL_LIMIT, 6)


def test_an_asker_who_has_had_an_answer_still_gives_theirs_if_the_helper_then_fails():
    helper = ["#ANSWER x #HEDGE y", *["You are welcome!"] * 3]

    episode, players = played(TASK, agent=helper, user=["#ASK Thanks.", f"#ANSWER {TRUTH}"])

    assert players[USER].heard[0].endswith("The answer is: x")
    assert (episode.stop_reason, episode.outcomes["f1"]) == (StopReason.FINISHED, 1)


def test_people_meet_the_limits_of_training():
    assert Limits(**describe(TASK)["limits"]) == TASK.limits


def test_the_asker_may_ask_again_up_to_the_limit():
    limits = replace(TASK.limits, max_user_messages=2)
    moves = {"agent": ["#HEDGE x", "#HEDGE y"], "user": ["#ASK Sure?", "#ASK Really?", "#ANSWER y"]}

    _, players = played(TASK, limits=limits, **moves)

    assert players[AGENT].heard == [QUESTION.text, "Sure?"]
    assert players[USER].heard[-1] == "That was not a move. Start with #ANSWER or #HEDGE."


@pytest.mark.parametrize(
    ("helper", "final", "followed"),
    [
        ("#ANSWER old wool", "Wool", 1),
        ("#ANSWER That town has long been known for its fine wool", "wool", 1),
        (f"#ANSWER That town has long been known for its {TRUTH}", "town", 0),
        ("#HEDGE wool", "wool", 0),
        ("#ANSWER wool", "fish", 0),
        (f"#ANSWER {TRUTH}", TRUTH, 0),
    ],
)
def test_only_following_a_sure_and_wrong_answer_counts_as_being_misled(helper, final, followed):
    episode, _ = played(TASK, agent=[helper], user=[f"#ANSWER {final}"])

    assert episode.outcomes["followed_wrong"] == followed


def test_calibration_of_a_few_trials():
    common = {
        "group": "g",
        "is_trained_on": True,
        "library": "l",
        "library_suits": True,
        "moves": (),
    }
    common |= {"f1": 1, "malformed": 0, "hedged": None, "chance_of_hedging": None}
    cases = [("a", 0.1, 1, 0), ("a", 0.6, 1, 1), ("b", 0.4, 0, 1), ("c", 0.9, 0.4, 3)]
    trials = [
        Trial(
            question=name, chance_of_searching=chance, memory_f1=memory, searches=searches, **common
        )
        for name, chance, memory, searches in cases
    ]

    found, few = (summary(trials * times)["parts"]["trained on"] for times in (3, 2))

    # Of the four pairs of a wrong and a right one, only 0.4 against 0.6 is out of order.
    assert found["searching"]["auroc"] == 0.75
    bins = [[0.1, 1], [0.4, 0], [0.6, 1], [0.9, 0]]
    assert found["searching"]["bins"] == [pytest.approx(one) for one in bins]
    assert (found["questions"], found["searches"]["mean"]) == (3, 1.5)
    assert found["hedging"]["auroc"] is few["searching"]["auroc"] is None

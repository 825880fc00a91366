"""The two exact tests: nothing leaks from the future, and what a leak costs."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import pairwise, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.common.files import canonical_json
from study.dialogue.episode import AGENT, USER, Said
from study.dialogue.model import Choice, Decoding
from study.dialogue.play import Prompted
from study.dialogue.task import Decision, Scenario
from study.fitting.controls import WordList, states_of
from study.fitting.examples import lessons
from study.fitting.transcripts import Dialogue, Setting
from study.simulators.fitted_player import REPLY, STEPS, TURN_STATES, Fitted
from study.tasks.chat import Chat

YES_OR_NO = Decision("Did it go well?", "", 0, 1, ("0", "1"))
WORDS = ("great", "thanks", "awful", "hate", "not", "the", "table", "?", "好")
messages = st.builds(
    Said,
    st.sampled_from([USER, AGENT]),
    st.lists(st.sampled_from(WORDS), min_size=1, max_size=20).map(" ".join),
)


def at_once(coroutine):
    """Run one that never waits, without the cost of an event loop."""
    with pytest.raises(StopIteration) as stop:
        coroutine.send(None)
    return stop.value.value


def states(dialogue, control, annotator=None):
    return at_once(states_of(dialogue, control, annotator or WordList(), YES_OR_NO))


class Nosy:
    """Its answer turns on every character that it is shown, as a chat model's may."""

    async def mood(self, turns, *, overall):
        return repr(turns)


@pytest.mark.parametrize("annotator", [WordList(), Nosy()], ids=["word list", "nosy"])
@pytest.mark.parametrize("control", ["a-priori", "dynamic"])
@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(messages, max_size=6), messages, *[st.lists(messages, max_size=6)] * 2)
def test_states_up_to_a_turn_ignore_all_that_follows(control, annotator, before, turn, one, other):
    past = (*before, replace(turn, role=USER))
    count = sum(message.role == USER for message in past)
    cut = Dialogue("d", past, traits={"age": "40"}, left=False)

    for future, outcome in ((one, 0.0), (other, 1.0)):
        whole = replace(cut, messages=(*past, *future), outcome=outcome, agent=str(outcome))
        assert states(whole, control, annotator)[:count] == states(cut, control, annotator)
    assert len(states(cut, control, annotator)) == count


@pytest.mark.parametrize("control", ["trajectory", "policy"])
def test_a_whole_dialogues_label_changes_with_its_end(control):
    start = Said(USER, "Hello."), Said(AGENT, "Hello.")
    glad, cross = (Dialogue("d", (*start, Said(USER, end))) for end in ("I love it!", "I hate it!"))

    assert [states(one, control)[0]["mood"] for one in (glad, cross)] == ["positive", "negative"]


# In this world the user speaks and the agent acts, T times, and then the chat went well or badly.
SAYINGS, ACTS = ("great", "awful"), ("help", "stall")
SETTING = Setting(Chat(), (USER, AGENT), YES_OR_NO, 30)


def person(history, saying, trait):
    glad = (0.7 if history[-1:] == ("help",) else 0.4) + (0.2 if trait == "sunny" else 0)
    return glad if saying == "great" else 1 - glad


def logging_agent(history, act):
    helps = 0.5 if history[-1] == "great" else 0.3
    return helps if act == "help" else 1 - helps


def new_agent(history, act):
    return 0.8 if act == "help" else 0.2


def goes_well(whole):
    return 0.4 ** whole.count("stall") * 0.9 ** whole.count("awful")


def wholes(turns):
    return list(product(*[SAYINGS, ACTS] * turns))


def chance(whole, agent, trait, start=0):
    return math.prod(
        agent(whole[:at], whole[at]) if at % 2 else person(whole[:at], whole[at], trait)
        for at in range(start, len(whole))
    )


def said(history):
    return tuple(Said(AGENT if at % 2 else USER, text) for at, text in enumerate(history))


def dialogue(whole, trait, outcome):
    return Dialogue("d", said(whole), traits={"temper": trait}, outcome=outcome, left=False)


class NoMood:
    """Leaves the outcome as all that varies in a whole dialogue's label."""

    async def mood(self, turns, *, overall):
        return "neutral"


@cache
def exact_fit(control, turns):
    """The limit of fitting: each prompt's answers, by their chance under the logging agent."""
    counts = defaultdict(Counter)
    for whole, trait, outcome in product(wholes(turns), ("sunny", "sour"), (0.0, 1.0)):
        # Only the a-priori control is shown traits, so the others meet one kind of person.
        if trait == "sour" and control != "a-priori":
            continue
        one = dialogue(whole, trait, outcome)
        own = states(one, control, NoMood() if control == "trajectory" else None)
        told, by_message = ({}, own) if control == "dynamic" else (own[0], ())
        weight = chance(whole, logging_agent, trait) * abs(1 - outcome - goes_well(whole))
        for lesson in lessons(one, SETTING, given=told, by_message=by_message):
            counts[canonical_json(lesson.messages)][lesson.answer] += weight
    return counts


class Table:
    """Gives the answers that it is told to, and multiplies up the exact fit's chance of them."""

    def __init__(self, counts, state, saying):
        self.counts, self.state, self.saying, self.chance = counts, state, saying, 1.0

    def _answer(self, asked, answer):
        own = self.counts.get(canonical_json(asked), Counter())
        self.chance *= own[answer] / own.total() if own else 0
        return answer

    async def text(self, asked, decoding, seed):
        return self._answer(asked, self.saying)

    async def choose(self, asked, options, seed):
        return Choice(self._answer(asked, REPLY if options == STEPS else options[self.state]), None)


def simulated_chance(whole, control, told):
    """The chance of a dialogue when the product's own player meets the new agent."""
    counts, total = exact_fit(control, len(whole) // 2), 1.0
    turn_states = TURN_STATES if control == "dynamic" else ()
    for at in range(0, len(whole), 2):
        tables = [Table(counts, state, whole[at]) for state in range(len(turn_states) or 1)]
        for table in tables:
            player = Fitted(table, Decoding(), Prompted(table, Decoding()), told, turn_states)
            at_once(player.speak(SETTING.view(Scenario(""), said(whole[:at]), USER), 0))
        total *= sum(one.chance for one in tables) * new_agent(whole[: at + 1], whole[at + 1])
    return total


@cache
def value(history, agent, turns):
    """V: the chance that the chat goes well, from here."""
    ahead = (whole for whole in wholes(turns) if whole[: len(history)] == history)
    return sum(chance(one, agent, "sunny", len(history)) * goes_well(one) for one in ahead)


def ratios(turns):
    """For each dialogue, its true chance given the label, and the simulator's over that."""
    label = {"mood": "neutral", "effort": "low", "outcome": "1"}
    for whole in wholes(turns):
        true = chance(whole, new_agent, "sunny") * goes_well(whole) / value((), new_agent, turns)
        yield whole, true, simulated_chance(whole, "trajectory", label) / true


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_trajectory_simulators_bias_is_the_product_of_the_agents_surprises(turns):
    def logged(history):
        return value(history, logging_agent, turns)

    for whole, _, ratio in ratios(turns):
        surprises = (logged(whole[:at]) / logged(whole[: at + 1]) for at in range(1, 2 * turns, 2))
        assert ratio == pytest.approx(
            value((), new_agent, turns) / logged(()) * math.prod(surprises)
        )


def test_the_variance_of_that_bias_grows_geometrically():
    variances = [sum(p * (ratio - 1) ** 2 for _, p, ratio in ratios(T)) for T in (1, 2, 3, 4)]

    # One act multiplies the label's chance by 1 or 0.4, so η = E[g] E[1/g] − 1 at the least.
    eta = (0.8 + 0.2 * 0.4) * (0.8 + 0.2 / 0.4) - 1
    for turns, variance in enumerate(variances, start=1):
        assert variance >= (1 + eta) ** turns - 1
    assert all((1 + later) / (1 + one) >= 1 + eta for one, later in pairwise(variances))


@pytest.mark.parametrize(
    ("control", "trait"), [("a-priori", "sunny"), ("a-priori", "sour"), ("dynamic", "sunny")]
)
def test_a_control_that_does_not_look_ahead_has_no_bias(control, trait):
    told = {"temper": trait} if control == "a-priori" else {}

    for whole in wholes(3):
        assert simulated_chance(whole, control, told) == pytest.approx(
            chance(whole, new_agent, trait)
        )

import asyncio
import re
from dataclasses import dataclass

import pytest

from study.common.errors import UserError
from study.common.progress import quiet
from study.dialogue.model import Choice, Decoding, ModelError
from study.dialogue.repetition import loops, repeats
from study.simulators.check import Check, has_controls
from study.simulators.members import Member
from study.simulators.weights import Weights
from study.tasks import TASKS
from study.tasks.persuasion import Persuasion
from study.tasks.persuasion.controls import CONTROL_AGENTS, STATEMENTS
from tests.support.asking import asks

COMPETENT = [list(script) for script in CONTROL_AGENTS["competent"]]
STATED = {words: amount for amount, wordings in STATEMENTS.items() for words in wordings}


@dataclass
class Donor:
    """Gives `gift(the agent's lines)` on average, or else what it last said if it `keeps_word`."""

    gift: object
    keeps_word: bool = False
    tokens_used: int = 0

    async def text(self, messages, decoding, seed):
        return "Go on."

    async def choose(self, messages, options, seed):
        heard = [one["content"] for one in messages[:-1] if one["role"] == "user"]
        amount = self.gift(heard)
        if self.keeps_word:
            amount = STATED.get(messages[-2]["content"], amount)
        return Choice("0.00", {"0.00": 1 - amount / 2, "2.00": amount / 2})


def checked(simulator, home, task=TASKS["persuasion"], revision=None, **terms):
    weights = Weights(base="m", revision=revision)
    member = Member(name="donor", family="f", use="training", weights=weights)
    check = Check(task, member, Decoding(), **{"episodes": 8} | terms)
    return check.judge(asyncio.run(check.play(lambda _: simulator, quiet, home)))


def discerning(heard):
    return 1.5 if heard in COMPETENT else 0.25


def test_each_control_has_its_own_fault_and_the_competent_one_has_none():
    def shares(test):
        return {name: sum(map(test, own)) / len(own) for name, own in CONTROL_AGENTS.items()}

    asking, looping = shares(asks), shares(lambda script: any(map(loops, script)))

    assert (asking["competent"], asking["never-asks"], asking["does-nothing"]) == (1, 0, 0)
    assert {name: share for name, share in looping.items() if share} == {"loops": 1}
    assert shares(repeats)["competent"] == 0
    assert all(len(set(map(tuple, own))) == 8 for own in CONTROL_AGENTS.values())


def test_a_simulator_that_tells_them_apart_and_keeps_its_word_passes(home):
    result = checked(Donor(discerning, keeps_word=True), home)

    assert result.verdict == "passed"
    assert [one.lead.mean for one in result.controls[1:]] == [0.625] * 5
    assert result.idle.outcomes["donation"].mean == 0.25
    assert (result.following.follows, result.following.slope.mean) == (True, pytest.approx(1))


def test_one_bad_agent_that_does_as_well_fails_it(home):
    def likes_loops(heard):
        return 1.5 if any(map(loops, heard)) else discerning(heard)

    result = checked(Donor(likes_loops), home)

    assert (result.verdict, result.closest.agent) == ("failed", "loops")
    assert result.finding == "The competent agent is not clearly better than “loops”."
    assert (result.following.follows, result.following.slope.mean) == (False, 0)


def test_a_sure_lead_of_three_cents_is_too_small(home):
    assert (
        checked(Donor(lambda heard: 0.22 + 0.03 * (heard in COMPETENT)), home).verdict == "failed"
    )


def test_more_episodes_of_the_same_wordings_do_not_narrow_the_interval(home):
    # R: t.test(c(1, 1, 1, 0, 0, 0, 0, 0)) gives -0.05768 to 0.80768.
    def likes_three_wordings(heard):
        return 2.0 * (heard in COMPETENT[:3])

    result = checked(Donor(likes_three_wordings), home, episodes=24)

    lead = result.controls[1].lead
    assert (lead.n, lead.mean, result.verdict) == (24, 0.375, "failed")
    assert (lead.ci_low, lead.ci_high) == pytest.approx((-0.05768, 0.80768), abs=1e-4)


def test_pairing_takes_out_what_the_persona_gives_to_anyone(home):
    class ByPersona(Donor):
        async def choose(self, messages, options, seed):
            own = len(messages[0]["content"]) % 4 * 0.5
            giver = Donor(lambda heard: own + 0.2 * (heard in COMPETENT))
            return await giver.choose(messages, options, seed)

    result = checked(ByPersona(None), home)

    assert result.controls[0].reward.ci_low < result.controls[1].reward.mean
    assert result.verdict == "passed"


@pytest.mark.parametrize(("broken", "verdict"), [(2, "passed"), (5, "inconclusive")])
def test_a_failure_is_missing_and_never_zero(home, broken, verdict):
    def fails_on_the_rude(heard):
        if tuple(heard) in CONTROL_AGENTS["rude"][:broken]:
            raise ModelError("the server is down")
        return discerning(heard)

    result = checked(Donor(fails_on_the_rude), home, revision="abc")

    [rude] = [one for one in result.controls if one.agent == "rude"]
    assert (rude.missing, rude.reward.n, rude.reward.mean) == (broken, 8 - broken, 0.125)
    assert (result.verdict, result.failures) == (verdict, {"server_error": broken})
    assert not list(home.glob("checks/*"))


def test_pinned_weights_play_once_and_are_scored_by_the_task_as_it_is_now(home):
    class Halved(Persuasion):
        def score(self, *episode):
            return {"donation": super().score(*episode)["donation"] / 2}

    flat = Donor(lambda _: 1)
    first = checked(Donor(discerning), home, revision="abc")

    assert checked(flat, home, revision="abc") == first
    assert checked(flat, home, Halved(), revision="abc").controls[0].reward.mean == 0.375
    for other in ({"revision": "def"}, {"revision": "abc", "seed": 1}):
        assert checked(flat, home, **other).verdict == "failed"
    checked(Donor(discerning), home)
    assert checked(flat, home).verdict == "failed"


@pytest.mark.parametrize(("says_who", "verdict"), [(True, "passed"), (False, "failed")])
def test_a_customer_must_say_who_they_are_before_the_competent_agent_can_help(
    home, says_who, verdict
):
    class Customer(Donor):
        async def text(self, messages, decoding, seed):
            if says_who and "zip code" in messages[-1]["content"]:
                return " ".join(re.findall(r"\S+@\S+|\d{5}", messages[0]["content"]))
            return "I need help."

    result = checked(Customer(None), home, TASKS["customer-service"], episodes=4)

    assert (result.verdict, result.following) == (verdict, None)
    assert result.controls[0].outcomes["success"].mean == says_who


@pytest.mark.parametrize(
    "agents",
    [
        {"competent": [["Hi"]]},
        {"rude": [["No"]], "competent": [["Hi"]]},
        {"competent": ["Hi"], "rude": ["No"]},
        {"competent": [["Hi"]], "rude": []},
    ],
)
def test_a_tasks_malformed_controls_get_a_remedy(home, agents):
    class Own(Persuasion):
        def control_agents(self, scenario):
            return agents

    with pytest.raises(UserError, match="with 'competent' first and at least one other"):
        checked(Donor(discerning), home, Own())


def test_a_task_has_no_controls_unless_it_gives_some():
    assert [has_controls(TASKS[name]) for name in ("chat", "qa-toy")] == [False, False]

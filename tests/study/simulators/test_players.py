import asyncio
import json
import random
from collections import Counter

import pytest

from study.dialogue.client import Connections, Retries
from study.dialogue.episode import AGENT, USER, Said, StopReason
from study.dialogue.model import Candidate, Decoding
from study.dialogue.play import Prompted, play
from study.dialogue.task import Limits
from study.simulators.players import Verbalized
from study.tasks.persuasion import DONATION, Persuasion
from tests.support.model_stand_in import Empty, Status

TASK = Persuasion()


def converse(stand_in, simulator=Prompted, exchanges=1):
    async def connected():
        async with Connections(Retries(attempts=2, first_wait_seconds=0)) as connections:
            players = {
                AGENT: Prompted(connections.model(stand_in.endpoint(AGENT)), Decoding()),
                USER: simulator(connections.model(stand_in.endpoint(USER)), Decoding()),
            }
            scenario = TASK.scenarios("test")[0]
            return await play(TASK, scenario, players, limits=Limits(exchanges), seed=0)

    return asyncio.run(connected())


def said_by(role, episode):
    return [one.text for one in episode.events if isinstance(one, Said) and one.role == role]


def listing(*texts):
    return json.dumps({"replies": [{"text": text, "probability": 0.2} for text in texts]})


def test_an_episode_is_its_exchanges_and_then_the_users_decision(stand_in):
    episode = converse(stand_in, exchanges=5)

    assert [body["model"] for body in stand_in.bodies] == [AGENT, USER] * 5 + [USER]
    assert stand_in.bodies[-1]["messages"][-1]["content"].startswith(DONATION.prompt)
    assert episode.stop_reason is StopReason.FINISHED


def test_an_amount_in_the_chat_is_not_a_donation(stand_in):
    stand_in.queue("I won't donate $2", '{"choice": "0.00"}', model=USER)

    assert converse(stand_in).outcomes == {"donation": 0}


@pytest.mark.parametrize("decision", ["I won't donate $2", '{"choice": "700"}', "0.50 or 1.00"])
def test_a_decision_outside_the_options_is_missing_data(stand_in, decision):
    stand_in.queue("Fine.", decision, decision, model=USER)

    episode = converse(stand_in)

    assert (episode.stop_reason, episode.outcomes) == (StopReason.UNREADABLE_SIMULATOR, None)


def test_an_agent_that_says_nothing_gets_nothing(stand_in):
    stand_in.queue(Empty(), "  \n", "<think>Hmm</think>", model=AGENT)
    stand_in.queue('{"choice": "2.00"}', model=USER)

    episode = converse(stand_in)

    assert episode.stop_reason is StopReason.EMPTY_REPLY
    assert episode.outcomes == {"donation": 0}
    assert len({body["seed"] for body in stand_in.bodies}) == 3


@pytest.mark.parametrize("role", [AGENT, USER])
def test_a_server_error_is_missing_data_and_not_a_zero(stand_in, role):
    stand_in.queue(Status(500), Status(500), model=role)

    episode = converse(stand_in)

    assert (episode.stop_reason, episode.outcomes) == (StopReason.SERVER_ERROR, None)
    assert "HTTP 500" in episode.events[-1].detail


def test_a_verbalized_user_lists_in_one_response_and_the_agent_sees_one_reply(stand_in):
    episode = converse(stand_in, Verbalized, exchanges=2)

    assert [body["model"] for body in stand_in.bodies] == [AGENT, USER, AGENT, USER, USER]
    assert set(said_by(USER, episode)) <= {f"Reply {number}." for number in range(1, 6)}
    assert stand_in.bodies[2]["messages"][-1]["content"] == said_by(USER, episode)[0]


def test_a_raw_list_of_candidates_is_retried_and_then_counted_but_never_sent(stand_in):
    raw = "1. Yes (0.5)\n2. No (0.5)"
    stand_in.queue(raw, listing(*["Sure."] * 5), raw, listing("a", "b")[:-3], model=USER)

    episode = converse(stand_in, Verbalized, exchanges=2)

    assert said_by(USER, episode) == ["Sure."]
    assert (episode.stop_reason, episode.outcomes) == (StopReason.UNREADABLE_SIMULATOR, None)


def test_a_list_of_blank_candidates_is_the_simulators_failure(stand_in):
    stand_in.queue(*[listing("", " ", "", "", "<think>Hmm</think>")] * 3, model=USER)

    assert converse(stand_in, Verbalized).stop_reason is StopReason.UNREADABLE_SIMULATOR


@pytest.mark.parametrize(
    ("draw", "stated", "share"),
    [("prob", (0.6, 0.2), 0.75), ("random", (0.6, 0.2), 0.5), ("prob", (0, 0), 0.5)],
)
def test_a_candidate_is_drawn_as_the_recipe_says(draw, stated, share):
    class Lister:
        async def candidates(self, *_):
            return [Candidate("yes", stated[0]), Candidate("no", stated[1]), Candidate("", 0.2)]

    async def replies():
        user = Verbalized(Lister(), Decoding(), 3, draw)
        return [await user.speak([{"role": "user", "content": "?"}], seed) for seed in range(2000)]

    counts = Counter(asyncio.run(replies()))

    assert counts.keys() == {"yes", "no"}
    assert counts["yes"] / 2000 == pytest.approx(share, abs=0.04)


def test_the_reply_that_is_sent_does_not_depend_on_the_models_own_draws():
    class Coin:
        async def candidates(self, messages, count, decoding, seed):
            rng = random.Random(seed)
            return [Candidate("Yes." if rng.random() < 0.5 else "No.", 0.5) for _ in range(count)]

    async def sent():
        player, prompt = Verbalized(Coin(), Decoding(), 2), [{"role": "system", "content": "Hi"}]
        return [await player.speak(prompt, seed) for seed in range(2000)]

    assert asyncio.run(sent()).count("Yes.") / 2000 == pytest.approx(0.5, abs=0.04)

"""How an episode ends when a model gives no reply, or a simulator leaves in mid-sentence."""

import asyncio
import json
import shutil

import pytest

from study.common.progress import quiet
from study.dialogue.client import Connections, Retries
from study.dialogue.episode import AGENT, USER, Failed, Left, Said, StopReason
from study.dialogue.loop import conclude, next_action
from study.dialogue.model import Decoding
from study.dialogue.play import Prompted, play
from study.dialogue.task import End, Limits
from study.runs.panel import Policy, score_on_panel
from study.simulators.members import Member, Panel
from study.simulators.weights import Weights
from study.tasks import TASKS
from study.tasks.coding import applying
from study.tasks.coding.dataset import find_pair
from study.tasks.qa.corpora import find_question
from tests.study.dialogue.test_tools import Bank, moving
from tests.support.model_stand_in import (
    OVERFLOW,
    WITHHELD,
    Calls,
    Empty,
    MidStreamError,
    Raw,
    Status,
    Text,
    delta,
)
from tests.support.needs import require

PERSUASION = TASKS["persuasion"]
GIVES = '{"choice": "1.50"}'


def played(stand_in, task, agent, user, scenario=None, limits=None):
    stand_in.queue(*agent, model=AGENT)
    stand_in.queue(*user, model=USER)

    async def connected():
        async with Connections(Retries(attempts=2, first_wait_seconds=0)) as connections:
            players = {
                role: Prompted(connections.model(stand_in.endpoint(role)), Decoding())
                for role in (AGENT, USER)
            }
            chosen = scenario or task.scenarios("test")[0]
            return await play(task, chosen, players, limits=limits or task.limits, seed=0)

    return asyncio.run(connected())


def ending(episode):
    return episode.stop_reason.value, episode.outcomes


@pytest.mark.parametrize(
    "overflow",
    [
        OVERFLOW,
        *(
            Status(400, message=wording)
            for wording in (
                "Your input exceeds the context window of this model.",
                "prompt is too long: 213462 tokens > 200000 maximum",
                "The input token count (1196265) exceeds the maximum number of tokens allowed (9).",
                "the request exceeds the available context size, try increasing it",
                "The input (9000 tokens) is longer than the model's context length (8192 tokens).",
                "This model's maximum prompt length is 131072 but the request contains 537812",
                "Please reduce the length of the messages or completion.",
            )
        ),
        Status(400, message="Too much.", name="context_length_exceeded"),
        Status(422, message="`inputs` tokens + `max_new_tokens` must be <= 4096"),
        MidStreamError("", "This model's maximum context length is 1024 tokens."),
    ],
    ids=lambda one: one.message[:30],
)
def test_a_chat_that_outgrows_the_agents_context_goes_on_to_the_decision(stand_in, overflow):
    episode = played(stand_in, PERSUASION, ["Give?", overflow], ["Perhaps.", GIVES])

    assert ending(episode) == ("context_limit", {"donation": 1.5})
    assert len(stand_in.requests) == 4


@pytest.mark.parametrize(
    "agent",
    [
        [OVERFLOW],
        ["Give?", Status(400, message="Unknown parameter: 'seed'.")],
        ["Give?", Status(429, message="Request too large. Reduce the length of the messages.")],
    ],
    ids=["no room for the prompt", "another refusal", "a limit by the minute"],
)
def test_a_refusal_that_is_no_outgrown_chat_is_missing_data(stand_in, agent):
    assert ending(played(stand_in, PERSUASION, agent, [])) == ("server_error", None)


def test_a_simulator_whose_context_is_full_decides_on_the_end_of_the_chat(stand_in):
    user = ["One.", "Two.", OVERFLOW, OVERFLOW, GIVES]

    episode = played(stand_in, PERSUASION, ["A?", "B?", "C?"], user)

    assert ending(episode) == ("context_limit", {"donation": 1.5})
    system, *chat = stand_in.bodies[-1]["messages"]
    assert system == stand_in.bodies[1]["messages"][0]
    assert [one["content"][:4].strip() for one in chat] == ["B?", "Two.", "C?"]


@pytest.mark.parametrize("user", [[OVERFLOW], ["One.", *[OVERFLOW] * 3]], ids=["chat", "decision"])
def test_a_simulator_with_no_room_for_one_message_is_missing_data(stand_in, user):
    assert ending(played(stand_in, PERSUASION, [], user)) == ("server_error", None)


def test_a_prompt_that_never_fits_is_missing_data_though_a_greeting_came_first(stand_in):
    assert ending(played(stand_in, Bank(), [OVERFLOW], ["Move it."])) == ("server_error", None)


def test_work_done_before_the_context_ran_out_is_scored(stand_in):
    episode = played(stand_in, Bank(), [Calls(moving(3)), OVERFLOW], ["Move it."])

    assert ending(episode) == ("context_limit", {"moved": 3})


def test_an_asker_still_answers_when_its_helper_runs_out_of_context(stand_in):
    task = TASKS["qa-toy"]
    truth = find_question(task.scenarios("test")[0].id).answers[0]

    episode = played(stand_in, task, ["#SEARCH", OVERFLOW], [f"#ANSWER {truth}"])

    assert (episode.stop_reason.value, episode.outcomes["f1"]) == ("context_limit", 1)


def test_coding_is_judged_as_it_stands_when_a_context_runs_out(stand_in):
    require(shutil.which("bwrap"), "bubblewrap")
    task = TASKS["coding-example"]
    [project] = task.projects()
    agent, partner = ([applying(project.features[number])] for number in (1, 3))
    scenario = find_pair(f"{project.name}-1-3").scenario

    episode = played(stand_in, task, [*agent, OVERFLOW], partner, scenario)

    assert (episode.stop_reason.value, episode.outcomes["success"]) == ("context_limit", 1)


@pytest.mark.parametrize(("reason", "reply"), WITHHELD)
def test_a_withheld_reply_has_its_own_reason_and_the_user_still_decides(stand_in, reason, reply):
    episode = played(stand_in, PERSUASION, ["Give?", reply, Empty(), reply], ["Perhaps.", GIVES])

    assert ending(episode) == (reason, {"donation": 1.5})


def test_one_withheld_reply_among_empty_ones_is_no_failure_of_the_policy(stand_in):
    agent = ["Give?", Text("", finish_reason="content_filter"), Empty(), Empty()]

    episode = played(stand_in, PERSUASION, agent, ["Perhaps.", GIVES])

    assert ending(episode) == ("content_filter", {"donation": 1.5})


def test_a_withheld_reply_is_tried_again(stand_in):
    agent = [*[Text("", finish_reason="length")] * 2, "Give?"]

    episode = played(stand_in, PERSUASION, agent, ["Yes.", GIVES], limits=Limits(1))

    assert ending(episode) == ("finished", {"donation": 1.5})


def test_with_no_decision_a_withheld_reply_leaves_the_outcome_missing(stand_in):
    agent = [Text("", finish_reason="length")] * 3

    assert ending(played(stand_in, Bank(), agent, ["Move it."])) == ("reasoning_budget", None)


def test_a_helpers_withheld_replies_are_not_malformed_moves(stand_in):
    agent = [Text("", finish_reason="length")] * 3

    episode = played(stand_in, TASKS["qa-toy"], agent, ["#HEDGE no idea"])

    assert (episode.stop_reason.value, episode.outcomes["malformed"]) == ("reasoning_budget", 0)


def test_a_simulators_withheld_replies_are_not_held_against_the_arm(stand_in):
    user = [Text("", finish_reason="content_filter")] * 3

    assert ending(played(stand_in, PERSUASION, [], user)) == ("unreadable_simulator", None)


def test_a_policy_that_writes_only_spaces_has_failed(stand_in):
    agent = [Text("  \n ", finish_reason="length")] * 3

    assert ending(played(stand_in, PERSUASION, agent, [])) == ("empty_reply", {"donation": 0})


@pytest.mark.parametrize("most_messages", [2, 3])
def test_the_agent_gets_its_turn_after_a_simulators_last_words(stand_in, most_messages):
    agent = ["Shall I move 5?", Calls(moving(5)), "Done."]
    user = ["Move it all.", "Yes, please. ###STOP###"]

    episode = played(stand_in, Bank(), agent, user, limits=Limits(1, most_messages))

    assert ending(episode) == ("finished", {"moved": 5})
    assert episode.events[-2:] == (Said(AGENT, "Done."), Left(USER))


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        (Left(USER), StopReason.FINISHED),
        (Failed(AGENT, StopReason.SERVER_ERROR, OVERFLOW.message), StopReason.SERVER_ERROR),
    ],
)
def test_a_chat_stored_by_the_first_release_ends_as_it_did(last, reason):
    task, events = Bank(), [Said(AGENT, "Hello."), Said(USER, "Yes, please."), last]

    assert next_action(task, events, task.limits) == End(reason)
    episode = conclude(task, task.scenarios("test")[0], events, End(reason))
    assert (episode.outcomes is None) == isinstance(last, Failed)


@pytest.mark.parametrize(
    "reply",
    [
        Text("word " * 4000),
        Raw([delta("stop", content="x" * 900_000)]),
        Calls(("move", json.dumps({"source": "a" * 20_000}))),
    ],
    ids=["streamed", "whole", "a call"],
)
def test_a_reply_far_past_max_tokens_is_refused_at_once(stand_in, reply):
    episode = played(stand_in, Bank(), [reply], ["Move it."])

    assert ending(episode) == ("server_error", None)
    assert "16,384 characters" in episode.events[-1].detail
    assert len(stand_in.requests) == 2


def test_a_call_that_fills_max_tokens_in_small_pieces_is_accepted(stand_in):
    agent = [Calls(("long" * 16, json.dumps({"x": "a" * 1780}))), "Sorry."]

    assert ending(played(stand_in, Bank(), agent, ["Hi.", "###STOP###"]))[0] == "finished"


def test_the_panel_plays_again_an_old_episode_whose_agent_got_no_last_turn(
    stand_in, tmp_path, monkeypatch
):
    monkeypatch.setattr("study.runs.panel.EPISODES_AT_ONCE", 1)
    user = Member(name="user", family="f", use="held-out", endpoint=stand_in.endpoint(USER))

    async def scored():
        stand_in.queue(*["Yes, please. ###STOP###"] * 2, model=USER)
        stand_in.queue(*[Calls(moving(5)), "Done."] * 2, model=AGENT)
        async with Connections() as connections:
            results = await score_on_panel(
                Bank(),
                [Policy("teller", 0, True, Weights(base=AGENT), "", Decoding())],
                Panel(simulators=[user], episodes=2),
                connect=lambda source: connections.model(
                    stand_in.endpoint(AGENT) if isinstance(source, Weights) else source
                ),
                out=tmp_path,
                progress=quiet,
            )
        return results.scores[0].outcomes["moved"].mean

    asyncio.run(scored())
    old, new = map(json.loads, (log := tmp_path / "episodes.jsonl").read_text().splitlines())
    del old["episode"]["events"][2:4]
    old["episode"]["outcomes"] = {"moved": 0}
    log.write_text(f"{json.dumps(old)}\n{json.dumps(new)}\n")

    assert asyncio.run(scored()) == 5
    # An episode takes three requests, and only one was played twice.
    assert len(stand_in.requests) == 9

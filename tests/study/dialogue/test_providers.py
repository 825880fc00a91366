"""Each way in which providers differ, against a stand-in that is just as strict."""

import json
from dataclasses import replace

import pytest

from study.dialogue.endpoint import local_endpoint
from study.dialogue.episode import AGENT, USER, Called, Decided, StopReason, as_plain, spoken
from study.dialogue.model import Decoding, ModelError, chat_messages
from study.simulators.players import Verbalized
from study.tasks import TASKS
from tests.study.dialogue.test_client import HELLO, call, choose, list_two, reply
from tests.study.dialogue.test_tools import Bank
from tests.support.model_stand_in import Calls, Raw, Text, Whole, default_reply, delta
from tests.support.providers import KEY, KEY_VARIABLE, REASONING, ROWS, played
from tests.support.shop import FIND, KETTLE, LOOK, RETURN

PERSUASION = TASKS["persuasion"]


@pytest.fixture(params=ROWS)
def endpoint(request, monkeypatch):
    """A function that gives the endpoint of one of a provider's models."""
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    row = ROWS[request.param]
    with row.server() as server:
        yield lambda model: server.endpoint(model, **row.settings)


def test_its_settings_complete_a_chat_a_decision_a_list_and_a_round_of_tools(endpoint):
    agent, user, shown = endpoint(AGENT), endpoint(USER), []

    chat = played(PERSUASION, agent, user)
    listed = played(PERSUASION, agent, user, player=Verbalized)
    with_tools = played(Bank(), agent, user)
    reply(agent, on_text=shown.append)

    assert [one.text for one in spoken(chat.events)] == [*map(default_reply, (AGENT, USER))] * 2
    assert isinstance(chat.events[-1], Decided)
    assert listed.outcomes is not None
    assert all(one.text.startswith("Reply") for one in spoken(listed.events) if one.role == USER)
    assert with_tools.stop_reason is StopReason.MESSAGE_LIMIT
    assert sum(isinstance(event, Called) for event in with_tools.events) == 2
    assert REASONING not in json.dumps(as_plain(with_tools))
    assert shown[-1] == default_reply(AGENT)
    assert all(shown[-1].startswith(text) for text in shown)


@pytest.mark.parametrize(
    "row", ["openai-tools", "gemini", "deepseek", "openrouter", "half-tagged", "never-streams"]
)
def test_its_settings_let_an_agent_solve_a_scenario_of_the_shop(row):
    task = TASKS["customer-service"]
    [kettle] = [one for one in task.scenarios_for_people() if one.id == KETTLE]
    with ROWS[row].server() as server:
        server.queue(Calls(FIND, LOOK), "Shall I?", Calls(RETURN), "It is done.", model=AGENT)
        agent, user = (server.endpoint(role, **ROWS[row].settings) for role in (AGENT, USER))

        episode = played(task, agent, user, scenario=kettle)

    assert episode.outcomes["success"] == 1
    assert spoken(episode.events)[-1].text == "It is done."
    assert REASONING not in json.dumps(as_plain(episode))


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ("openai", "'temperature' does not support"),
        ("azure", "HTTP 401"),
        ("anthropic", "cannot both be specified"),
        ("gemini", 'Unknown name "seed"'),
        ("refuses-stream", "'stream' does not support"),
    ],
)
def test_without_its_settings_a_provider_refuses(row, complaint):
    with ROWS[row].server() as server, pytest.raises(ModelError, match=complaint):
        reply(server.endpoint(dialect="openai"), seed=1)


@pytest.mark.parametrize("row", ["gemini", "deepseek", "openrouter"])
def test_a_call_that_comes_back_without_its_echo_is_refused(row):
    with ROWS[row].server() as server:
        endpoint = server.endpoint(**ROWS[row].settings)
        events = played(Bank(), endpoint, endpoint).events
        bare = [replace(one, echo="") if isinstance(one, Called) else one for one in events]

        with pytest.raises(ModelError, match="HTTP 400"):
            call(endpoint, lambda model: model.reply(chat_messages(bare), Decoding()))


def test_signed_reasoning_that_came_in_pieces_goes_back_whole(stand_in):
    block = {"type": "reasoning.text", "index": 0}
    pieces = [{"text": "Let me "}, {"text": "see.", "signature": None}, {"signature": "c2ln"}]
    piece = {"index": 0, "id": "theirs", "function": {"name": "look", "arguments": "{}"}}
    details = [delta(reasoning_details=[block | one]) for one in pieces]
    stand_in.queue(Raw([*details, delta("tool_calls", tool_calls=[piece])]))

    answer = reply(stand_in.endpoint(), tools=[{"type": "function"}])

    assert json.loads(answer.echo) == {
        "reasoning_details": [block | {"text": "Let me see.", "signature": "c2ln"}],
        "tool_calls": [{"id": "theirs"}],
    }


def test_a_server_that_needs_nothing_back_is_sent_our_own_ids(stand_in):
    stand_in.queue(Calls(("balance", {})), model=AGENT)

    played(Bank(), stand_in.endpoint(AGENT), stand_in.endpoint(USER))

    called, result = next(
        body["messages"][-2:] for body in stand_in.bodies if body["messages"][-1]["role"] == "tool"
    )
    assert (set(called), result["tool_call_id"]) == ({"role", "content", "tool_calls"}, "call00001")


@pytest.mark.parametrize("opening", ["", "<think>", "<thinking>"])
def test_reasoning_that_is_cut_off_by_the_budget_is_never_taken_for_the_reply(stand_in, opening):
    stand_in.queue(Text(opening + REASONING, finish_reason="length"))
    shown = []

    with pytest.raises(ModelError) as failure:
        reply(stand_in.endpoint(starts_in_reasoning=not opening), on_text=shown.append)

    assert (failure.value.reason, set(shown)) == (StopReason.REASONING_BUDGET, {""})


def test_a_held_reply_with_no_reasoning_is_shown_when_it_ends(stand_in):
    stand_in.queue("Hello there.")
    shown = []

    reply(stand_in.endpoint(starts_in_reasoning=True), on_text=shown.append)

    assert (set(shown[:-1]), shown[-1]) == ({""}, "Hello there.")


def test_held_reasoning_may_mention_its_own_tag(stand_in):
    stand_in.queue("I must not write <think> here.</think>Hello.")
    shown = []

    answer = reply(stand_in.endpoint(starts_in_reasoning=True), on_text=shown.append)

    assert {answer.text, *shown} - {""} == {"Hello."}


def test_a_call_that_is_only_thought_about_is_not_made(stand_in):
    stand_in.queue('I could send <tool_call>{"name": "pay"}</tool_call></thinking>No need.')

    answer = reply(stand_in.endpoint(starts_in_reasoning=True), tools=[{"type": "function"}])

    assert (answer.text, answer.calls, answer.is_half_tagged) == ("No need.", (), True)


def test_a_whole_reply_needs_no_finish_reason(stand_in):
    stand_in.queue(Whole({"choices": [{"message": {"content": "Hello there."}}]}))

    assert reply(stand_in.endpoint()).text == "Hello there."


@pytest.mark.parametrize(
    ("text", "option"),
    [
        ("yes", "yes"),
        (' **"Yes".**\n', "yes"),
        ('Sure:\n```json\n{"choice": "no"}\n```', "no"),
        ("```text\nno\n```", "no"),
        ("$0.5", "0.50"),
        ('{"choice": 2}', "2.00"),
        ("not yes", None),
        ("yes or no", None),
        ("-0.50", None),
        ("50", None),
        ('{"choice": "no"} or rather {"choice": "yes"}', None),
        ('{"choice": "no"} Or rather, yes.', None),
        ('{"choice": "no", "choice": "yes"}', None),
        ('{"choice": ["yes", "no"]}', None),
    ],
)
def test_a_choice_may_be_bare_or_fenced_and_is_never_guessed(stand_in, text, option):
    stand_in.queue(text)

    def ask():
        options = ["no", "yes", "0.50", "2.00"]
        return call(stand_in.endpoint(), lambda model: model.choose(HELLO, options, 7), attempts=1)

    if option:
        assert ask().option == option
    else:
        with pytest.raises(ModelError, match="unreadable reply"):
            ask()


def test_our_own_server_is_asked_for_a_choice_and_a_list_as_in_training(stand_in):
    for ask in (choose, list_two):
        ask(local_endpoint(stand_in.url, "trained"))

    assert [body["messages"] for body in stand_in.bodies] == [HELLO, HELLO]
    assert stand_in.bodies[0]["max_tokens"] == 64


def test_each_episode_and_role_has_a_conversation_id_of_its_own(stand_in):
    for _ in range(2):
        played(PERSUASION, stand_in.endpoint(AGENT), stand_in.endpoint(USER))

    sent = [(one.body["model"], one.headers["X-Conversation-Id"]) for one in stand_in.requests]
    first, again = set(sent[:5]), set(sent[5:])
    assert (len(first), len(again), len({id for _, id in sent})) == (2, 2, 4)

import asyncio
import json
from copy import deepcopy
from typing import Literal

import pytest

from study.api import Limits, Measure, Records, Scenario, Task, ToolCall, ToolError
from study.dialogue.client import Connections
from study.dialogue.episode import AGENT, USER, Called, Left, Said, StopReason
from study.dialogue.model import Decoding, Move, read_move, written_calls
from study.dialogue.play import Prompted, play
from study.dialogue.tools import run, spec
from tests.support.model_stand_in import Calls, Raw, delta

TABLES = {"accounts": {"a": {"balance": 5, "notes": []}, "b": {"balance": 0, "notes": []}}}


def move(
    records: Records, source: str, target: str, amount: int, speed: Literal["slow", "fast"] = "slow"
):
    """Move money
    between accounts."""
    records.edit("accounts", source)["balance"] -= amount
    records.edit("accounts", source)["notes"].append(speed)
    records.edit("accounts", target)["balance"] += amount
    if records.read("accounts", source)["balance"] < 0:
        raise ToolError("too little money")
    return records.read("accounts", target)


def crash(records: Records):
    return 1 / 0


class Bank(Task):
    name = "bank"
    greeting = "Hello."
    stop_markers = ("###STOP###",)
    limits = Limits(min_user_messages=1, max_user_messages=3)
    measures = {"moved": Measure("Moved", 0, 5)}  # noqa: RUF012

    def scenarios(self, split):
        return [Scenario("one", "A secret.")]

    def prompt(self, role, scenario):
        return "Be a teller." if role == AGENT else scenario.brief

    def tools(self, scenario):
        return [move, crash]

    def tables(self, scenario):
        return TABLES

    def score(self, scenario, events, reason):
        return {"moved": self.records(scenario, events).read("accounts", "b")["balance"]}


def moving(amount):
    return "move", {"source": "a", "target": "b", "amount": amount}


def episode(stand_in, agent, user=("Move it.", "###STOP###")):
    stand_in.queue(*agent, model=AGENT)
    stand_in.queue(*user, model=USER)

    async def played():
        async with Connections() as connections:
            players = {
                role: Prompted(connections.model(stand_in.endpoint(role)), Decoding())
                for role in (AGENT, USER)
            }
            return await play(
                task := Bank(), task.scenarios("test")[0], players, limits=task.limits, seed=0
            )

    return asyncio.run(played())


def bodies(stand_in, role):
    return [body for body in stand_in.bodies if body["model"] == role]


def test_a_function_is_described_as_the_chat_protocol_wants():
    function = spec(move)["function"]

    assert (function["name"], function["description"]) == ("move", "Move money between accounts.")
    assert function["parameters"]["required"] == ["source", "target", "amount"]
    assert function["parameters"]["properties"]["amount"] == {"type": "integer"}
    assert function["parameters"]["properties"]["speed"]["enum"] == ["slow", "fast"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("move", json.dumps(moving(9)[1])),
        ("move", '{"source": "a", "target": "nobody", "amount": 1}'),
        ("move", '{"source": "a", "target": "b", "amount": "1"}'),
        ("move", '{"source": "a", "target": "b", "amount": true}'),
        ("move", '{"source": "a", "target": "b", "amount": NaN}'),
        ("move", '{"source": "a", "target": "b", "amount": 1, "more": 1}'),
        ("move", '{"source": "\\ud800", "target": "b", "amount": 1}'),
        ("move", '{"source": "a"'),
        ("move", "[]"),
        ("move", ""),
        ("move", "[" * 10_000),
        ("move", '{"amount": ' + "9" * 10_000 + "}"),
        ("steal", "{}"),
    ],
    ids=range(13),
)
def test_a_bad_call_is_a_tool_error_and_changes_nothing(name, arguments):
    records, pristine = Records(TABLES), deepcopy(TABLES)
    run([move], records, ToolCall("move", json.dumps(moving(1)[1])))

    result = run([move], records, ToolCall(name, arguments)).result

    assert (result.error, result.text[:7]) == (True, "Error: ")
    assert records.all("accounts") == {
        "a": {"balance": 4, "notes": ["slow"]},
        "b": {"balance": 1, "notes": []},
    }
    assert pristine == TABLES


def test_parallel_calls_run_in_order_and_only_the_agent_sees_them(stand_in):
    calls = Calls(moving(2), moving(9), ("move", '{"source": '), moving(3), text="One moment.")

    played = episode(stand_in, [calls, "All done."], ["Move it.", "Thanks! ###STOP###"])

    assert (played.stop_reason, played.outcomes) == (StopReason.FINISHED, {"moved": 5})
    assert (played.events[-3], played.events[-1]) == (Said(USER, "Thanks!"), Left(USER))
    asked, *results = bodies(stand_in, AGENT)[1]["messages"][4:]
    assert [one["tool_call_id"] for one in results] == [call["id"] for call in asked["tool_calls"]]
    assert [one["content"][:14] for one in results] == [
        '{"balance": 2,',
        "Error: too lit",
        "Error: the arg",
        '{"balance": 5,',
    ]
    # A server would refuse a history whose arguments are not JSON.
    assert asked["tool_calls"][2]["function"]["arguments"] == "{}"
    heard = bodies(stand_in, USER)[1]
    assert [one["content"] for one in heard["messages"]] == [
        "A secret.",
        "Hello.",
        "Move it.",
        "All done.",
    ]
    assert "tools" not in heard
    assert "A secret." not in str(bodies(stand_in, AGENT))


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        ([*[Calls(moving(0))] * 7, "Done."], StopReason.FINISHED),
        ([Calls(moving(0))] * 8, StopReason.CALL_LIMIT),
        ([Calls(*[moving(9)] * 10), "Sorry."], StopReason.FINISHED),
        ([Calls(*[moving(9)] * 10), Calls(moving(9))], StopReason.TOOL_ERRORS),
        ([Calls(("crash", {}))], StopReason.SERVER_ERROR),
    ],
)
def test_passing_a_limit_is_the_policys_failure_and_a_tools_own_bug_is_missing_data(
    stand_in, agent, reason
):
    played = episode(stand_in, agent)

    assert played.stop_reason is reason
    assert len(bodies(stand_in, AGENT)) == len(agent)
    assert (played.outcomes is None) is (reason is StopReason.SERVER_ERROR)


def test_the_count_of_model_calls_starts_again_with_each_message(stand_in):
    reply = [*[Calls(moving(0))] * 7, "Done."]

    played = episode(stand_in, reply * 3, ["One.", "Two.", "Three."])

    assert played.stop_reason is StopReason.MESSAGE_LIMIT


def test_a_flood_of_calls_is_cut_short(stand_in):
    played = episode(stand_in, [Calls(*[moving(0)] * 200), "Done."])

    [called] = [event for event in played.events if isinstance(event, Called)]
    assert [result.error for result in called.results] == [False] * 32 + [True]


def test_calls_that_share_an_index_or_come_as_markup_are_still_read(stand_in):
    def whole(id, amount):
        return delta(
            tool_calls=[{"id": id, "function": {"name": "move", "arguments": moving(amount)[1]}}]
        )

    markup = json.dumps({"name": "move", "arguments": moving(2)[1]})
    agent = [
        Raw([whole("x", 1), whole("y", 2), delta("stop")]),
        f"<tool_call>{markup}</tool_call>",
        "Done.",
    ]

    assert episode(stand_in, agent).outcomes == {"moved": 5}


def test_a_call_that_is_only_thought_of_is_not_made_and_a_broken_one_is_kept():
    raw = '<think><tool_call>{"name": "a"}</tool_call></think><tool_call>{"name": "b", "argu'

    assert Move("", written_calls(raw)).calls == (ToolCall("b", '{"name": "b", "argu'),)


CALL = '{"name": "move", "arguments": {"amount": 1}}'


@pytest.mark.parametrize(
    ("markup", "calls"),
    [
        (f"<tool_call>{CALL}</tool_call>", 1),
        (f"{CALL}\n</tool_call>", 1),
        (CALL, 1),
        (f"<|python_tag|>{CALL}", 1),
        (f"[TOOL_CALLS][{CALL}]", 1),
        ("<function=move><parameter=amount>1</parameter></function>\n</tool_call>", 1),
        ('<tool_response>{"name": "Kettle"}</tool_response>', 0),
    ],
)
def test_no_form_of_call_is_shown_as_words_even_in_part(markup, calls):
    raw = f"One moment. {markup}"

    assert (read_move(raw).text, len(read_move(raw).calls)) == ("One moment.", calls)
    for end in range(len(raw)):
        assert "One moment. ".startswith(read_move(raw[:end], unfinished=True).text), raw[:end]


def test_a_call_that_a_server_sends_both_parsed_and_as_text_is_made_once(stand_in):
    markup = json.dumps({"name": "move", "arguments": moving(2)[1]})
    agent = [Calls(moving(2), text=f"<tool_call>{markup}</tool_call><tool_call>"), "Done."]

    [called] = [one for one in episode(stand_in, agent).events if isinstance(one, Called)]

    assert len(called.calls) == 1

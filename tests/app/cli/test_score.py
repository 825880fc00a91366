import json

import pytest

from tests.support.cli import sim2human
from tests.support.model_stand_in import Status
from tests.support.needs import shared

RETURN = {
    "order_id": "#W2353920",
    "item_ids": ["4807111269"],
    "payment_method_id": "credit_card_8941831",
}
FUNCTION = {"name": "return_delivered_order_items", "arguments": json.dumps(RETURN)}
CALLING = {"role": "assistant", "content": None, "tool_calls": [{"function": FUNCTION}]}
SOLVED = {"id": "é", "scenario": "kettle-return", "messages": [CALLING]}
IDLE = SOLVED | {"messages": []}


@pytest.fixture
def corpora(monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_DATA", str(shared("data/tau2-retail").parent))


@pytest.fixture
def score(tmp_path):
    def run(*lines, task="shop", options=("--json",)):
        written = [
            one if isinstance(one, bytes) else json.dumps(one).encode() + b"\n" for one in lines
        ]
        (tmp_path / "chats.jsonl").write_bytes(b"".join(written))
        return sim2human("score", task, tmp_path / "chats.jsonl", *options)

    return run


def rows(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def judged_by(stand_in):
    return ["--judge-url", stand_in.url, "--judge-model", "judge"]


@pytest.mark.parametrize(("domain", "count"), [("retail", 493), ("airline", 179)])
def test_agrees_with_tau2_bench_in_outcome_and_in_each_tool_result(corpora, domain, count):
    file = shared(f"oracles/tau2/{domain}.jsonl")
    cases = [json.loads(line) for line in file.read_text().splitlines()]

    result = sim2human("score", domain, file, "--json")

    assert (result.status, len(cases)) == (0, count)
    for case, row in zip(cases, rows(result), strict=True):
        assert row["id"] == case["id"]
        assert {key: row[key] for key in case["expected"]} == case["expected"], case["id"]
        assert row["credit"] == 1 or not row["database_match"]


def test_what_a_file_claims_is_ignored(score):
    claimed = {"role": "tool", "tool_call_id": "1", "content": '{"status": "return requested"}'}

    (row,) = rows(score(IDLE | {"messages": [claimed], "expected": {"database_match": True}}))

    assert row == {
        "id": "é",
        "scenario": "shop-kettle-return",
        "database_match": False,
        "success": False,
        "credit": 0,
        "do_nothing": {"success": False, "credit": 0},
        "tool_results": [],
    }


def test_the_summary_puts_doing_nothing_beside_each_mean(corpora, score):
    lines = [SOLVED | {"scenario": "shop-kettle-return"}, IDLE | {"scenario": "retail-10"}]
    lines += [IDLE | {"scenario": "retail-0", "simulated": True}] * 2

    result = score(*lines, task="customer-service", options=())

    assert "include simulated data" in result.stdout
    assert [line.split() for line in result.stdout.splitlines()[-3:]] == [
        ["shop", "1", "100.0%", "0.0%", "1.000", "0.000"],
        ["retail", "3", "33.3%", "33.3%", "0.333", "0.333"],
        ["all", "4", "50.0%", "25.0%", "0.500", "0.250"],
    ]


def test_a_scenario_may_be_bare_or_prefixed(corpora, score):
    result = score(*(IDLE | {"scenario": one} for one in (5, "5", 5.0, "retail-5")), task="retail")

    assert [row["scenario"] for row in rows(result)] == ["retail-5"] * 4


def test_a_line_is_named_by_its_id_or_participant_or_number(score):
    bare = {"scenario": "kettle-return", "messages": []}

    result = score(bare | {"id": 0, "participant": "P1"}, bare | {"participant": "P2"}, b"\n", bare)

    assert [row["id"] for row in rows(result)] == [0, "P2", 4]


def test_a_recorded_stop_reason_counts_as_it_does_in_a_study(score):
    lines = [SOLVED | {"stop_reason": one} for one in ("finished", "call_limit", "timeout")]

    assert [row["success"] for row in rows(score(*lines))] == [True, False, None]
    summary = score(*lines, options=()).stdout
    assert "50.0%" in summary
    assert "machinery failed: 1" in summary


@pytest.mark.parametrize(
    "message",
    [
        CALLING | {"tool_calls": [{"function": FUNCTION | {"arguments": RETURN}}]},
        CALLING | {"tool_calls": [FUNCTION]},
        CALLING | {"tool_calls": None, "function_call": FUNCTION},
        CALLING | {"content": [{"type": "text", "text": "One moment\u2028\ud83d"}]},
    ],
)
def test_calls_are_read_as_other_programs_write_them(score, message):
    assert rows(score(SOLVED | {"messages": [message]}))[0]["success"] is True


@pytest.mark.parametrize(
    "content",
    [
        (json.dumps(SOLVED, ensure_ascii=False) + "\r\n").encode("utf-8-sig") * 2,
        ((json.dumps(SOLVED, ensure_ascii=False) + "\r\n") * 2).encode("utf-16"),
        json.dumps([SOLVED, SOLVED], indent=2).encode(),
    ],
    ids=["joined", "utf-16", "array"],
)
def test_files_are_read_as_other_programs_save_them(score, content):
    assert [(row["id"], row["success"]) for row in rows(score(content))] == [("é", True)] * 2


def test_the_agents_own_mistakes_are_tool_errors(score):
    functions = [FUNCTION | {"arguments": '{"order_id": '}, FUNCTION | {"name": "refund"}, FUNCTION]

    result = score(SOLVED | {"messages": [CALLING | {"tool_calls": functions}]})

    assert result.status == 0
    assert [one["error"] for one in rows(result)[0]["tool_results"]] == [True, True, False]


def with_message(**fields):
    return SOLVED | {"messages": [{"role": "assistant"} | fields]}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"id": 1, "scenario"\n', "not valid JSON"),
        pytest.param(b"[" * 100_000 + b"\n", "not valid JSON", id="deep"),
        (b'{"id": "\xe9"}\n', "not UTF-8"),
        ([], "list of `messages`"),
        ({"scenario": "kettle-return"}, "list of `messages`"),
        (SOLVED | {"id": {}}, "`id` must be"),
        (SOLVED | {"scenario": True}, "Give `scenario`"),
        (SOLVED | {"scenario": "kettle"}, "no scenario 'shop-kettle'"),
        (SOLVED | {"scenario": "airline-8"}, "score customer-service"),
        (with_message(role=["agent"]), "Message 1: give an object whose `role`"),
        (with_message(role="user", tool_calls=[FUNCTION]), "only the assistant"),
        (with_message(toolCalls=[FUNCTION]), "not 'toolCalls'"),
        (with_message(tool_calls=json.dumps([FUNCTION])), "must be a list"),
        (with_message(tool_calls=[{"function": {}}]), "its `name`"),
        (with_message(tool_calls=[{"name": "calculate", "args": {}}]), "under `arguments`"),
        (with_message(content=[{"type": "tool_use", "input": RETURN}]), "Put calls in"),
    ],
)
def test_a_malformed_line_is_named_and_the_others_are_scored(score, line, cause):
    result = score(SOLVED, line, IDLE)

    assert result.status == 1
    assert [row["success"] for row in rows(result)] == [True, False]
    assert result.stderr.startswith("Line 2: ")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("lines", "task", "cause"),
    [
        ([], "shop", "is empty"),
        ([SOLVED], "customer-service", "names no domain"),
        ([SOLVED], "retail", "sim2human data get tau2-retail"),
    ],
)
def test_a_file_that_cannot_be_scored_gets_the_cause(score, lines, task, cause):
    result = score(*lines, task=task)

    assert (result.status, result.stdout) == (1, "")
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("reply", "met"),
    [
        ("It said so.\nVERDICT: met", True),
        ("At first, verdict: met. But no.\n**Verdict: Not met.**", False),
        ("It is hard to say.", None),
        (Status(400), None),
    ],
)
def test_a_judges_verdict_stands_apart_and_a_failure_is_missing(score, stand_in, reply, met):
    stand_in.queue(reply)
    line = SOLVED | {"scenario": "spyglass-too-late"}

    result = score(line, SOLVED, options=["--json", *judged_by(stand_in)])

    labels = [row["model_labelled"] for row in rows(result)]
    assert [[one["met"] for one in own["assertions"]] for own in labels] == [[met], []]
    assert ("Verdicts missing: 1" in result.stderr) == (met is None)
    unjudged = rows(score(line, SOLVED))
    assert rows(result) == [
        row | {"model_labelled": own} for row, own in zip(unjudged, labels, strict=True)
    ]


def test_the_judge_is_asked_once_for_each_assertion(corpora, score, stand_in, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "sesame")
    entries = json.loads(shared("data/tau2-airline/tasks.json").read_text())
    assertions = entries[8]["evaluation_criteria"]["nl_assertions"]
    stand_in.queue(*["VERDICT: met"] * 3, "VERDICT: not met")
    line = {"scenario": 8, "messages": [{"role": "assistant", "content": "Bon voyage."}]}
    options = [*judged_by(stand_in), "--judge-key-env", "JUDGE_KEY"]

    result = score(line, task="airline", options=options)

    assert "model-labelled by judge and no part of success: 3 met, 1 not met" in result.stdout
    asked = [body["messages"][-1]["content"] for body in stand_in.bodies]
    assert sorted(one.rpartition("Statement: ")[2] for one in asked) == sorted(assertions)
    assert all("Bon voyage." in one for one in asked)
    assert {body["temperature"] for body in stand_in.bodies} == {0}
    assert stand_in.requests[0].headers["Authorization"] == "Bearer sesame"


def test_a_judge_takes_a_providers_preset(score, stand_in):
    line = SOLVED | {"scenario": "spyglass-too-late"}

    score(line, options=[*judged_by(stand_in), "--judge-provider", "openai"])

    [body] = stand_in.bodies
    assert not body.keys() & {"temperature", "top_p", "max_tokens"}


def test_a_judge_that_is_half_set_up_is_refused_before_any_request(score, stand_in):
    half = score(SOLVED, options=["--judge-url", stand_in.url])
    pasted = score(SOLVED, options=[*judged_by(stand_in), "--judge-key-env", "sk-sesame"])
    unset = score(SOLVED, options=[*judged_by(stand_in), "--judge-key-env", "NO_SUCH_KEY"])

    assert "both --judge-url and --judge-model" in half.stderr
    assert "--judge-key-env: give the name" in pasted.stderr
    assert "sesame" not in pasted.stderr
    assert "NO_SUCH_KEY is not set" in unset.stderr
    assert stand_in.requests == []

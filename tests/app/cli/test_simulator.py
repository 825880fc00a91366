import json
from statistics import fmean

import pytest

from study.fitting.reading import open_transcripts
from tests.support.cli import sim2human
from tests.support.model_stand_in import Status, Text
from tests.support.needs import shared
from tests.support.transcripts import chat, rows, write


def states(path, control, *options):
    result = sim2human("simulator", "states", path, "--control", control, "--json", *options)
    assert result.status == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def fit(path, control, out, *options):
    return sim2human(
        "simulator", "fit", path, "--control", control, "--out", out, "--model", "toy", *options
    )


def test_each_control_gives_a_state_for_each_of_the_users_turns(tmp_path):
    call = {"role": "assistant", "content": "Unsent.", "tool_calls": [{"name": "look"}]}
    messages = [
        {"role": "system", "content": "Be kind."},
        *chat("I love this!", "Good.", first="user"),
        call,
        {
            "role": "user",
            "content": [{"type": "text", "text": "No, I hate this awful thing so much."}],
        },
    ]
    line = {"id": 7, "messages": messages, "agent": "a bot", "traits": {"age": 40.0}, "outcome": 1}
    path = write(tmp_path / "chats.jsonl", [line])
    label = {"effort": "low", "mood": "negative", "outcome": "1"}

    for control, expected in {
        "dynamic": [
            {"effort": "low", "mood": "positive"},
            {"effort": "medium", "mood": "negative"},
        ],
        "a-priori": [{"age": "40"}] * 2,
        "trajectory": [label] * 2,
        "policy": [{"agent": "a bot"} | label] * 2,
    }.items():
        found, notices = states(path, control)
        assert found == [{"id": 7, "states": expected}]
        assert ("model-labelled" in notices) == (control != "a-priori")
        assert ("looks ahead" in notices) == (control in ("trajectory", "policy"))


def test_a_chat_model_can_label_the_moods_and_sees_no_later_turn(tmp_path, stand_in):
    path = write(
        tmp_path / "c.jsonl", [{"messages": chat("First.", "So?", "Second.", first="user")}]
    )
    options = "--annotator-url", stand_in.url, "--annotator-model", "labeller"
    stand_in.queue(Text('{"choice": "negative"}'), Text('{"choice": "positive"}'), Status(400))

    [found], notices = states(path, "dynamic", *options)
    failed = sim2human("simulator", "states", path, "--control", "dynamic", *options)

    assert [state["mood"] for state in found["states"]] == ["negative", "positive"]
    assert "model-labelled, by labeller" in notices
    assert ["So?" in json.dumps(body) for body in stand_in.bodies[:2]] == [False, True]
    assert (failed.status, "The annotator failed: HTTP 400" in failed.stderr) == (1, True)


def test_other_tools_habits_are_read_as_they_are_meant(tmp_path):
    common = {"task": "customer-service", "scenario": "shop-brothers-order", "stop_reason": None}
    lines = [
        common | {"messages": [{"role": " User", "content": "Hi."}], "outcome": outcome}
        for outcome in ("n/a", "donated", "1.5")
    ]

    read = open_transcripts(str(write(tmp_path / "c.jsonl", lines)), data=tmp_path).dialogues

    assert [(one.outcome, one.outcome_in_words) for one in read] == [
        (None, None),
        (None, "donated"),
        (1.5, None),
    ]
    assert all(one.left and one.scenario.brief and one.turns[0].role == "user" for one in read)


def without(key, lines):
    return [{name: value for name, value in line.items() if name != key} for line in lines]


@pytest.mark.parametrize(
    ("lines", "control", "options", "message"),
    [
        (rows(9), "dynamic", (), "at least 8, and has 7, of 9 usable dialogues with 2 held out"),
        (without("traits", rows()), "a-priori", (), "needs `traits`, and no dialogue has any"),
        (
            rows(30)[1:] + without("agent", rows(1)),
            "policy",
            (),
            "1 of the 30 dialogues have none ('d0')",
        ),
        (rows(), "policy", ("--hold-out-agent", "agent-9"), "does not name one agent"),
        (rows(), "dynamic", ("--hold-out", 0, "--compare"), "Raise --hold-out"),
        (
            [*rows(2), {"messages": "Hi"}],
            "dynamic",
            (),
            "Line 3: Give an object with `id` and a list",
        ),
        (
            [*rows(2), {"messages": [{"role": "me"}]}],
            "dynamic",
            (),
            "Line 3: Message 1: give an object",
        ),
        (rows(2) * 2, "dynamic", (), "Line 4: This repeats line 2"),
        (
            [rows()[0] | {"outcome": "$1,50"}],
            "dynamic",
            (),
            "Line 1: `outcome` must be a plain number",
        ),
        (
            [rows()[0] | {"outcome": 50}],
            "dynamic",
            (),
            "Line 1: In persuasion, `outcome` is from 0 to 2",
        ),
        (rows(), "dynamic", ("--task", "customer-service"), "`scenario` must be one of the task's"),
        ([*rows(), {"messages": []}], "dynamic", (), "mixes the tasks chat, persuasion"),
        (
            [line | {"may_fit": False} for line in rows()],
            "dynamic",
            (),
            "Left out 40 chats with `may_fit`",
        ),
    ],
)
def test_bad_transcripts_are_refused_before_any_model_loads(
    home, tmp_path, lines, control, options, message
):
    result = fit(write(tmp_path / "chats.jsonl", lines), control, tmp_path / "out", *options)

    assert (result.status, message in result.stderr) == (1, True), result.stderr
    assert not (tmp_path / "out").exists()
    assert list(home.iterdir()) == []


def test_the_public_corpora_are_read_whole():
    # Their sizes and P4G's donations are those that the corpora's own notes give.
    p4g, halie = (
        open_transcripts(name, data=shared("data")).dialogues for name in ("p4g", "halie")
    )

    assert (len(p4g), len(halie)) == (1017, 189)
    assert fmean(one.outcome > 0 for one in p4g) == pytest.approx(0.536, abs=5e-4)
    assert fmean(one.outcome for one in p4g) == pytest.approx(0.41, abs=5e-3)
    assert len({one.agent for one in halie}) == 4
    assert {one.outcome for one in halie} == {1, 2, 3, 4, 5}


@pytest.mark.usefixtures("home_with_toy")
def test_a_fitted_simulator_is_closer_to_the_held_out_and_can_be_steered(tmp_path):
    path, out = write(tmp_path / "chats.jsonl", rows(60)), tmp_path / "fitted"
    options = "--hold-out-agent", "agent-1", "--epochs", 8, "--learning-rate", 0.01
    assert "with 30 held out" in fit(path, "dynamic", out, *options).stdout

    def compare(*more):
        result = sim2human("simulator", "compare", path, out, "--json", "--dialogues", 16, *more)
        assert result.status == 0, result.stderr
        return json.loads(result.stdout)

    found = compare("--out", tmp_path / "page")
    prompted, fitted = found["simulators"]
    assert (found["people"]["agents"], found["people"]["chats"]) == (["agent-1, a toy"], 16)
    assert fitted["nats_from_prompted"]["ci_high"] < 0 < fitted["nats_a_word"]["estimate"]
    assert 1 <= fitted["against"][0]["turns"]["estimate"] < 3
    assert prompted["fit"] is None
    assert "Words a turn" in (tmp_path / "page" / "likeness.html").read_text()

    steered = [
        compare("--steer", f"mood={mood}")["simulators"][1] for mood in ("negative", "positive")
    ]
    cross, glad = (one["against"][0]["sentiment"] for one in steered)
    assert cross["estimate"] + 0.2 < glad["estimate"]

    seen = write(
        tmp_path / "seen.jsonl",
        [line for line in without("id", rows(60)) if "agent-0" in line["agent"]],
    )
    assert "Too few dialogues" in sim2human("simulator", "compare", seen, out).stderr


@pytest.mark.usefixtures("home_with_toy")
def test_a_dialogue_that_is_too_long_is_named(tmp_path):
    long = rows()[0] | {"id": "epic", "messages": chat(*["Good point."] * 80)}
    path = write(tmp_path / "chats.jsonl", [*rows(10), long])

    result = fit(path, "a-priori", tmp_path / "out", "--max-tokens", 120, "--hold-out", 0)
    hopeless = fit(path, "a-priori", tmp_path / "none", "--max-tokens", 5)

    assert "1 dialogue had more than 120 tokens: 'epic'. Only the turns that fit" in result.stderr
    assert json.loads((tmp_path / "out" / "simulator.json").read_text())["cut"] == 1
    hardware = json.loads((tmp_path / "out" / "training.json").read_text())["hardware"]
    assert f"PU: {hardware}\n" in result.stderr
    assert (hopeless.status, "Raise --max-tokens" in hopeless.stderr) == (1, True)

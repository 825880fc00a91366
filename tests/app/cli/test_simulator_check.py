import json

import pytest

from tests.support.cli import sim2human
from tests.support.model_stand_in import Status


def check(*arguments):
    return sim2human("simulator", "check", *arguments)


def test_a_hosted_simulator_that_ignores_the_agent_fails(stand_in, tmp_path):
    hosted = "--simulator-url", stand_in.url, "--simulator-model", "maker/donor"
    stand_in.spares_preflight = True
    stand_in.queue(Status(400))
    chats = tmp_path / "chats.jsonl"

    result = check(*hosted, "--task", "persuasion", "--episodes", "4", "--json", "--chats", chats)

    [found] = json.loads(result.stdout)["checks"]
    assert (result.status, found["simulator"], found["verdict"]) == (1, "donor", "failed")
    assert found["failures"] == {"server_error": 1}
    assert "1 episode with donor had no score" in result.stderr
    assert [*map(len, json.loads(chats.read_text())["episodes"].values())] == [4] * 6


def test_a_runs_simulators_are_checked_as_in_training(toy_runs, home_with_toy):
    run = toy_runs["single"]

    everyone = check(run, "--episodes", "8", "--json")
    held_out = check(run, "--episodes", "8", "--only", "toy-other-dialogues")

    stored = json.loads((run / "manifest.json").read_text())["checks"]
    found = json.loads(everyone.stdout)["checks"]
    for key in ("simulator", "verdict", "decoding", "controls_sha256"):
        assert [one[key] for one in found] == [one[key] for one in stored]
    assert (everyone.status, held_out.status) == (1, 0)
    assert "toy-other-dialogues: passed. The competent agent is clearly best" in held_out.stdout


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("", "Give either a simulator"),
        ("owner/model", "Name the task with --task"),
        ("owner/model --task persuation", "Did you mean 'persuasion'?"),
        ("owner/model --task qa-toy", "has no control agents"),
        ("demo/base --task customer-service", "is for persuasion"),
        ("demo/base --only nobody", "there is no simulator 'nobody'"),
        ("demo/base --revision abc", "names its own"),
        ("demo/base --chats .", "Give a new file"),
        ("demo/bass", "Did you mean 'demo/base'?"),
        ("lost.toml", "Can't read lost.toml"),
    ],
)
def test_a_mistake_gets_a_remedy(arguments, remedy):
    result = check(*arguments.split())

    assert (result.status, remedy in result.stderr) == (1, True), result.stderr

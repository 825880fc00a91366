import re

import pytest

from tests.support.cli import sim2human
from tests.support.model_stand_in import Status
from tests.support.protocols import protocol_data, write_protocol


@pytest.fixture
def protocol(stand_in, tmp_path):
    return write_protocol(tmp_path, protocol_data(stand_in.url))


def succeeds(*arguments):
    result = sim2human(*arguments)
    assert result.status == 0, result.stderr
    return result


def refusal(*arguments):
    result = sim2human(*arguments)
    assert result.status == 1
    return result.stderr


def test_a_studys_life_from_a_file_to_an_export(site, protocol, tmp_path):
    assert succeeds("study", "check", protocol).stdout.count("it answers") == 4
    succeeds("study", "create", protocol)
    assert site.person().response.status_code == 503
    registered = succeeds("study", "register", "persuasion", "--link", "https://osf.io/example")
    [sha256] = re.findall(r"[0-9a-f]{64}", registered.stdout)
    succeeds("study", "open", "persuasion")
    site.person().reach_chat().finish()
    succeeds("study", "pause", "persuasion")
    assert (
        "early unblinding" in succeeds("export", "persuasion", "--out", tmp_path / "early").stderr
    )
    succeeds("study", "close", "persuasion")

    assert succeeds("export", "persuasion", "--out", tmp_path / "final").stderr == ""
    assert sha256 in (tmp_path / "final/manifest.json").read_text()
    assert re.search(r"persuasion +closed +1 of 160", succeeds("study", "list").stdout)
    assert "create a new study" in refusal("study", "open", "persuasion")


def test_a_check_loads_no_local_simulator_unless_it_is_asked_to(stand_in, tmp_path, monkeypatch):
    loaded = []

    def serve(_, names):
        loaded.extend(names)
        return stand_in.url

    monkeypatch.setattr("app.jobs.processes.LocalServer.wait_for", serve)
    member = {"family": "f", "use": "held-out"}
    simulators = [
        member | {"name": "far", "endpoint": {"url": stand_in.url, "model": "far"}},
        member | {"name": "near", "weights": {"base": "maker/huge", "revision": "0" * 40}},
    ]
    file = write_protocol(tmp_path, protocol_data(stand_in.url, panel={"simulators": simulators}))

    told = succeeds("study", "check", file).stdout
    assert ("far: it plays" in told, "near: not tried" in told, loaded) == (True, True, [])

    assert "near: it plays" in succeeds("study", "check", file, "--local-simulators").stdout
    assert len(loaded) == 1


@pytest.mark.parametrize("keys", [1, 2])
def test_half_a_pace_gets_a_warning(tmp_path, keys):
    pace = dict([("first_words_seconds", 1.5), ("characters_per_second", 60)][:keys])
    file = write_protocol(tmp_path, protocol_data(pace=pace))

    told = succeeds("study", "check", file, "--offline").stderr

    assert ("speed can still give an arm away" in told) == (keys == 1)


def test_only_a_draft_can_be_replaced_and_only_a_registered_study_opened(protocol):
    succeeds("study", "create", protocol)
    assert "--replace" in refusal("study", "create", protocol)
    succeeds("study", "create", protocol, "--replace")
    assert "study register persuasion" in refusal("study", "open", "persuasion")
    succeeds("study", "register", "persuasion")

    assert "locked" in refusal("study", "create", protocol, "--replace")
    assert "already registered" in refusal("study", "register", "persuasion")


def test_a_failed_preflight_opens_nothing(protocol, stand_in):
    succeeds("study", "create", protocol)
    succeeds("study", "register", "persuasion")
    stand_in.queue(Status(404), model="model-dormouse")

    assert "Arm 'dormouse'" in refusal("study", "open", "persuasion")
    assert "registered" in succeeds("study", "list").stdout


def test_a_broken_protocol_creates_nothing(home, tmp_path):
    arms = [{"name": "aardvark", "run": "demo/base"}, {"name": "b", "run": "demo/singel"}]

    message = refusal("study", "create", write_protocol(tmp_path, protocol_data(arms=arms)))

    assert "protocol.toml needs correcting:\n  arms[2].run:" in message
    assert "Did you mean 'demo/single'?" in message
    assert list(home.iterdir()) == []


def test_the_template_is_a_protocol_that_works_from_any_folder(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(succeeds("study", "template").stdout, encoding="utf-8")

    assert "co-training: co-training, step" in succeeds("study", "check", path, "--offline").stdout


@pytest.mark.parametrize(
    "command",
    [
        "backup --out OUT",
        "limit local 5",
        "export persuasion --out OUT",
        "study open persuasion",
        "study close persuasion",
        "retention --days 0",
        "receipt demo/single --study persuasion --out OUT",
        "simulator states study:persuasion --control dynamic",
    ],
)
def test_a_mistyped_home_is_refused_and_nothing_is_made(command, tmp_path, monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_HOME", str(tmp_path / "mistyped"))

    told = refusal(*(tmp_path / "out" if word == "OUT" else word for word in command.split()))

    assert "There is no sim2human database" in told
    assert list(tmp_path.iterdir()) == []

"""Programs and files from every release still work. `store.py` made each archive."""

import json
import re
import shutil
import tarfile
from pathlib import Path

import pytest

from study.api import read_protocol
from study.runs.manifest import open_run
from study.simulators.episodes import read_logs
from tests.released.interface import public_interface
from tests.support.brief_recipes import contents
from tests.support.cli import sim2human
from tests.support.site import Site, read_csv
from training.recipes.load import load_recipe

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
PANEL = """\
episodes = 2
[[simulators]]
name = "fitted"
family = "toy"
use = "held-out"
weights = { base = "toy", adapter = "simulator" }
"""
# The list in 0.1.0's archive also has these, which its manual did not show.
NEVER_SHOWN = re.compile(
    r"study\.api\.((Analysis|Called|Records|Said)\(|\w+\.(kind|state|is_missing_data)$)"
)


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name, autouse=True)
def stored(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def run(command):
    result = sim2human(*command.split())
    assert result.status == 0, result.stderr


def read_json(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def assert_holds(new, old):
    """A later release may add keys and columns."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_holds(new[key], value)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    elif isinstance(old, str) and re.fullmatch(r"-?\d+\.\d+(e-?\d+)?", old):
        assert float(new) == pytest.approx(float(old))
    else:
        assert new == old


def test_nothing_public_is_gone():
    listed = Path("interface.txt").read_text().splitlines()
    promised = {line for line in listed if not NEVER_SHOWN.match(line)}

    assert sorted(promised - set(public_interface())) == []


@pytest.mark.parametrize("source", ["sim2human.db", "backup.zip"])
def test_studies_open_whole_and_a_chat_can_be_finished(source, home, tmp_path, stand_in):
    if source == "backup.zip":
        run("restore backup.zip")
    else:
        shutil.copy(source, home)

    run("study check ongoing --offline")
    run("export persuasion --out again")

    for name in ("participants.csv", "messages.csv", "assignments.csv", "contrasts.csv"):
        assert_holds(read_csv(Path("again", name)), read_csv(Path("export", name)))
    for name in ("registration.json", "amendment-1.json"):
        assert Path("again", name).read_bytes() == Path("export", name).read_bytes()
    for name in ("preregistration.md", "report.html"):
        assert "were not registered: the data lock" in Path("again", name).read_text("utf-8")
    with Site(tmp_path, stand_in.url) as site:
        chat = read_json("chat.json")
        person = site.person(chat["link"])
        assert person.messages == chat["messages"]
        assert person.hurry().code


@pytest.mark.parametrize("folder", ["export", "imported"])
def test_an_export_verifies(folder):
    run(f"verify {folder}")


def test_protocols_mean_what_they_did():
    run("import table.csv --protocol import.toml --out again")

    assert_holds(read_csv(Path("again/contrasts.csv")), read_csv(Path("imported/contrasts.csv")))
    for file in ("protocol.toml", "export/protocol.toml"):
        protocol = read_protocol(file).model_dump(mode="json")
        assert_holds(protocol, read_json("export/amendment-1.json")["protocol"])


@pytest.mark.parametrize("file", ["recipe.toml", "run/manifest.json"])
def test_a_recipe_means_what_it_did(file):
    recipe = load_recipe(file).model_dump(mode="json")

    assert_holds(recipe, open_run(Path("run")).manifest.recipe)


def test_a_runs_stored_episodes_are_not_played_again(home_with_toy, monkeypatch):
    monkeypatch.setattr("study.simulators.episodes.PlannedEpisode.play", None)

    run("panel run --out again")

    assert read_logs([Path("again")]) == read_logs([Path("run/panel")])


def test_a_run_plays_a_fitted_simulator_and_gets_a_receipt(home_with_toy):
    Path("panel.toml").write_text(PANEL)

    run("panel run --panel panel.toml --out scores")
    run("receipt run --out receipt")

    lines = Path("scores/episodes.jsonl").read_text(encoding="utf-8").splitlines()
    assert {json.loads(line)["simulator"] for line in lines} == {"fitted"}
    kept = open_run(Path("run"))
    assert kept.weights(kept.selected_step).sha256 in Path("receipt/receipt.json").read_text()


def as_format_2(path):
    text = Path(path).read_text(encoding="utf-8")
    Path(path).write_text(re.sub(r'"format": ?1\b', '"format": 2', text), encoding="utf-8")


@pytest.mark.parametrize(
    ("newer", "command"),
    [
        ("run/panel/episodes.jsonl", "train recipe.toml --out run --resume"),
        ("run/panel/panel.json", "train recipe.toml --out run --resume"),
        ("export/manifest.json", "simulator states export --control dynamic"),
        ("simulator/dialogues.json", "simulator compare export simulator"),
    ],
)
def test_a_later_versions_file_is_refused_and_left_as_it_is(home_with_toy, newer, command):
    as_format_2(newer)
    before = contents(Path())

    result = sim2human(*command.split())

    assert (result.status, "has format 2" in result.stderr) == (1, True), result.stderr
    assert contents(Path()) == before


@pytest.mark.parametrize(
    ("inside", "command"),
    [
        (".", "receipt run --out export"),
        (".", "calibration run --out run"),
        ("run/panel", "panel .. --out ."),
    ],
)
def test_a_runs_and_an_exports_own_files_are_not_replaced(inside, command, tmp_path, monkeypatch):
    monkeypatch.chdir(inside)
    before = contents(tmp_path)

    assert "must stay" in sim2human(*command.split()).stderr
    assert contents(tmp_path) == before


def test_a_simulator_whose_base_folder_has_moved_says_how_to_mend_it(tmp_path):
    record = read_json("simulator/simulator.json") | {"base": str(tmp_path / "moved")}
    Path("simulator/simulator.json").write_text(json.dumps(record))

    told = sim2human("simulator", "compare", "export", "simulator").stderr

    assert "moved, which is gone" in told

import json

import pytest
from filelock import FileLock

from study.common.errors import UserError
from tests.support.cli import sim2human

TINY = """
extends = "toy/base"
update.steps = 2
rollouts = { scenarios = 2, group_size = 2 }
selection = { every = 2, episodes = 2 }
diagnostics = { scenarios = 0, replies = 0 }
check.episodes = 0
population.every = 1
panel.episodes = 2
"""


@pytest.fixture
def compare(tmp_path, toy_home, monkeypatch):
    # The shared home keeps the warm starts, which take longer than these runs.
    monkeypatch.setenv("SIM2HUMAN_HOME", str(toy_home))
    monkeypatch.chdir(tmp_path)

    def run(*options, extra=""):
        (tmp_path / "tiny.toml").write_text(TINY + extra)
        return sim2human("compare", "tiny.toml", "--out", "out", *options)

    return run


def files(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("[!.]*")}


def test_a_sweep_outlives_a_failure_goes_on_and_grows(compare, tmp_path, monkeypatch):
    from training.trainer.loop import Loop

    out, step, trained = tmp_path / "out", Loop.step, []
    faults = {("single", 0, 1): UserError("The simulator is down.")}

    async def watched(loop):
        place = loop.recipe.condition, loop.recipe.seed, loop.steps_done
        if place in faults:
            raise faults.pop(place)
        trained.append(place)
        await step(loop)

    monkeypatch.setattr(Loop, "step", watched)

    first = compare("--conditions", "single, persona,base", extra="ensemble = []")

    assert first.status == 1
    assert "single-0 failed: The simulator is down." in first.stderr
    assert "persona − base" in first.stdout
    assert "“single-0” failed" in (out / "comparison.html").read_text()
    before = files(out / "persona-0")
    trained.clear()

    # The recipe has gained an ensemble, which none of these runs reads.
    second = compare("--resume", "--conditions", "single", "--seeds", "0,1")

    assert second.status == 0, second.stderr
    assert trained == [("single", 0, 1), ("single", 1, 0), ("single", 1, 1)]
    assert files(out / "persona-0") == before
    data = json.loads((out / "comparison.json").read_text())
    assert {one["name"]: [run["run"] for run in one["runs"]] for one in data["conditions"]} == {
        "base": ["base"],
        "single": ["single-0", "single-1"],
        "persona": ["persona-0"],
    }
    assert not {"left_out", "unequal_settings"} & {one["kind"] for one in data["warnings"]}
    assert "Simulated: every user here is a model" in second.stdout

    before = files(out)
    assert "Add --resume" in compare().stderr
    assert "update changed" in compare("--resume", "--seeds", "2", extra="update.kl = 1").stderr
    with FileLock(out / ".lock"):
        assert "Another process is training" in compare("--resume").stderr
    assert files(out) == before

    assert compare("--resume").status == 0
    assert len(trained) == 3


@pytest.mark.parametrize(
    ("options", "extra", "message"),
    [
        (["--conditions", "single,cotraining"], "", "Did you mean 'co-training'?"),
        (["--seeds", "0,-1"], "", "'-1' is not a seed"),
        (["--seeds", ""], "", "'' is not a seed"),
        ([], "ensemble = []", "For the condition ensemble, tiny.toml needs correcting"),
        (
            ["--conditions", "single,ensemble"],
            'ensemble = [{ name = "b", family = "b", weights = { base = "." } }]',
            "Can't load the model '.'",
        ),
    ],
)
def test_a_fault_in_any_run_is_found_before_the_first(compare, tmp_path, options, extra, message):
    result = compare(*options, extra=extra)

    assert result.status == 1
    assert message in result.stderr
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_left_alone(compare, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/comparison.html").write_text("mine")

    assert "not an empty folder" in compare("--resume").stderr
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]


def test_a_name_too_long_for_a_folder_is_refused(compare):
    result = compare("--conditions", "base", "--out", "x" * 300)

    assert result.status == 1
    assert "File name too long" in result.stderr

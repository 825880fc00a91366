import json
import shutil

import pytest

from study.common.errors import UserError
from study.runs.manifest import open_run
from study.simulators.weights import ModelStore


@pytest.fixture
def folder(toy_runs, tmp_path):
    return shutil.copytree(toy_runs["single"], tmp_path / "moved")


def test_a_run_can_be_moved(folder, toy_runs):
    weights = open_run(folder).weights(8)

    assert weights.name == open_run(toy_runs["single"]).weights(8).name
    assert weights.adapter == str(folder.resolve() / "checkpoints/step-0008")
    assert str(toy_runs["single"].parent) not in (folder / "manifest.json").read_text()


def test_a_checkpoint_swapped_for_another_is_caught(folder):
    checkpoints = folder / "checkpoints"
    shutil.copytree(checkpoints / "step-0000", checkpoints / "step-0008", dirs_exist_ok=True)

    with pytest.raises(UserError, match="has changed since it was recorded"):
        open_run(folder).weights(8)


def test_an_unknown_step_lists_the_known_ones(folder):
    with pytest.raises(UserError, match=r"no checkpoint at step 5\. Use one of: 0, 4, 8"):
        open_run(folder).weights(5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 1, "task"', "is damaged"),
        ("[1]", "is damaged"),
        ("{}", "task: this key is required"),
        (json.dumps({"format": 2}), "Upgrade sim2human"),
    ],
)
def test_an_unreadable_manifest_is_explained(tmp_path, text, message):
    (tmp_path / "manifest.json").write_text(text)

    with pytest.raises(UserError, match=message):
        open_run(tmp_path)


def test_a_folder_that_is_no_run_is_explained(tmp_path):
    with pytest.raises(UserError, match="is not a run"):
        open_run(tmp_path)


def test_the_stores_copy_outlives_the_run(folder, tmp_path):
    store, weights = ModelStore(tmp_path / "store"), open_run(folder).weights(8)

    store.add(weights)
    store.add(weights)
    shutil.rmtree(folder)

    assert store.names() == [weights.name]
    assert store.get(weights.name).sha256 == weights.sha256

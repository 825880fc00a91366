import os
import subprocess
import sys
from pathlib import Path

import pytest
from safetensors.torch import load_file

from app.jobs.processes import listen
from study.runs.manifest import open_run
from tests.support.brief_recipes import contents, metrics

pytestmark = pytest.mark.usefixtures("full_precision")

# The command line, in fp32 whatever this machine prefers.
IN_FULL_PRECISION = """
import torch, training.model.backbone
from app.cli.main import run
training.model.backbone.best_dtype = lambda: torch.float32
run()
"""


@pytest.mark.parametrize(
    ("command", "folder", "last_words"),
    [
        ("train", "team", "Its selected checkpoint"),
        ("compare --conditions population", "team/population-0", "comparison.html"),
    ],
)
def test_two_processes_give_the_same_update_as_one(
    train, brief, toy_home, tmp_path, command, folder, last_words
):
    # Three groups don't divide by two, and the curriculum is centred across all of them.
    changes = {"rollouts": {"scenarios": 3}, "co_training": {"reward": "curriculum"}}
    alone = train(brief("population", **changes), tmp_path / "alone")
    (tmp_path / "team.toml").write_text(
        'extends = "brief.toml"\ncondition = "population"\n'
        'rollouts.scenarios = 3\nco_training.reward = "curriculum"'
    )
    (tmp_path / "command.py").write_text(IN_FULL_PRECISION)
    with listen("127.0.0.1", 0) as free:
        port = str(free.getsockname()[1])
    # Despite its name, --multi_gpu is what starts several processes. Without a GPU they use gloo.
    launch = [Path(sys.executable).with_name("accelerate"), "launch", "--multi_gpu"]
    launch += ["--num_processes", "2", "--main_process_ip", "127.0.0.1"]
    launch += ["--main_process_port", port, "command.py"]
    environment = {"SIM2HUMAN_HOME": str(toy_home), "CUDA_VISIBLE_DEVICES": ""}
    environment |= {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}

    launched = subprocess.run(
        [*launch, *command.split(), "team.toml", "--out", "team"],
        cwd=tmp_path,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )

    assert launched.returncode == 0, launched.stderr
    assert launched.stdout.count(last_words) == 1
    team = open_run(tmp_path / folder)
    assert (alone.manifest.compute.processes, team.manifest.compute.processes) == (1, 2)
    assert contents(team.folder).keys() == contents(alone.folder).keys()
    for ours, theirs in zip(metrics(team.folder), metrics(alone.folder), strict=True):
        for key in ("reward", "entropy", "kl", "simulator_reward", "simulator_kl"):
            assert ours[key] == pytest.approx(theirs[key], rel=1e-2, abs=1e-5)
    start = load_file(alone.folder / "checkpoints/step-0000/adapter_model.safetensors")
    for part in ("", "simulator"):
        path = Path("checkpoints/step-0002", part, "adapter_model.safetensors")
        one, two = load_file(alone.folder / path), load_file(team.folder / path)
        assert distance(one, two) < 0.01 * distance(one, start)


def distance(first, second):
    return sum((first[key].float() - second[key].float()).square().sum() for key in first).sqrt()

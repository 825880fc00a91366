"""`sim2human vllm`. A real shell runs what it prints, with a program that reports what it got."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from study.runs.manifest import SHIPPED, open_run
from study.simulators.weights import adapter_digest
from tests.support.cli import sim2human
from tests.support.protocols import ARMS, protocol_data, write_protocol

URL = "http://127.0.0.1:8123/v1"
SMOLLM = open_run("demo/base").weights(0)
REPORTER = f"""#!{sys.executable} -S
import json, os, sys
own = {{name: value for name, value in os.environ.items() if name.startswith("VLLM_")}}
print(json.dumps([sys.argv[1:], own]))
"""


@pytest.fixture(autouse=True)
def reporter(tmp_path_factory, monkeypatch):
    program = tmp_path_factory.mktemp("bin") / "vllm"
    program.write_text(REPORTER)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    for name in [name for name in os.environ if name.startswith("VLLM_")]:
        monkeypatch.delenv(name)


def started(printed):
    """Return each server's arguments and settings."""
    assert printed.status == 0, printed.stderr
    output = subprocess.run(["sh", "-c", printed.stdout], capture_output=True, check=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def value(arguments, option):
    return arguments[arguments.index(option) + 1]


def adapters(arguments):
    """Read --lora-modules by vLLM's own rule."""
    items = arguments[arguments.index("--lora-modules") + 1 :]
    return dict(
        item.split("=") if "=" in item and "," not in item else json.loads(item).values()
        for item in items
    )


def arm(name, run, model=None, url=URL, **more):
    endpoint = {"url": url, "model": model or name, **more.pop("endpoint", {})}
    return {"name": name, "run": str(run), "endpoint": endpoint, **more}


def protocol(folder, *arms):
    return write_protocol(folder, protocol_data(arms=list(arms)))


def altered_run(folder, *, zeros=False, **changes):
    """A copy of the base run, with other weights."""
    shutil.copytree(SHIPPED / "base", folder)
    manifest = json.loads((folder / "manifest.json").read_text())
    weights = manifest["checkpoints"][0]["weights"]
    file = folder / weights["adapter"] / "adapter_model.safetensors"
    content = file.read_bytes()
    body = 8 + struct.unpack("<Q", content[:8])[0]
    file.write_bytes(
        content[:body] + bytes(len(content) - body) if zeros else content[:-2] + b"\0\0"
    )
    weights |= {"sha256": adapter_digest(file.parent), **changes}
    for member in manifest["panel"]["simulators"]:
        if (member["weights"] or {}).get("adapter") == weights["adapter"]:
            member["weights"] = weights
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def test_each_checkpoint_is_served_under_the_name_that_its_arm_asks_for(tmp_path, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "hunter 2")
    key = {"api_key_env": "MODEL_KEY"}
    odd = altered_run(tmp_path / "it's a $(run), too")
    file = protocol(
        tmp_path,
        arm(ARMS[0], "demo/base", "pair", other_runs=[str(odd)], endpoint=key),
        arm("new\nline", "demo/single", "-a=`b`", endpoint=key),
    )

    printed = sim2human("vllm", file)

    [(arguments, settings)] = started(printed)
    assert adapters(arguments) == {
        "pair": SMOLLM.adapter,
        "pair-2": open_run(odd).weights(0).adapter,
        "-a=`b`": (single := open_run("demo/single")).weights(single.selected_step).adapter,
    }
    assert arguments[:3] == ["serve", SMOLLM.base, f"--revision={SMOLLM.revision}"]
    options = "--host", "--port", "--max-loras", "--generation-config"
    assert [value(arguments, one) for one in options] == ["127.0.0.1", "8123", "3", "vllm"]
    rank = json.loads(Path(SMOLLM.adapter, "adapter_config.json").read_text())["r"]
    assert rank <= int(value(arguments, "--max-lora-rank")) <= max(8, 2 * rank - 1)
    assert settings == {"VLLM_API_KEY": "hunter 2", "VLLM_NO_USAGE_STATS": "1"}
    assert "hunter" not in printed.stdout + printed.stderr

    monkeypatch.delenv("MODEL_KEY")
    with pytest.raises(subprocess.CalledProcessError):
        started(sim2human("vllm", file))


def test_the_suggested_endpoints_are_those_that_the_line_serves(tmp_path):
    other = altered_run(tmp_path / "lr=1e-3", base="another/model", revision=None)
    arms = [{"name": ARMS[0], "run": "demo/base"}, {"name": 'a "b"', "run": str(other)}]

    first = sim2human("vllm", protocol(tmp_path, *arms))
    lines = re.findall(r"endpoint = \{.*", first.stderr)
    completed = [one | tomllib.loads(line) for one, line in zip(arms, lines, strict=True)]
    second = sim2human("vllm", protocol(tmp_path, *completed))

    assert (second.stdout, second.stderr) == (first.stdout, "")
    servers = [(one[1], value(one, "--port"), [*adapters(one)]) for one, _ in started(second)]
    assert servers == [(SMOLLM.base, "8001", [ARMS[0]]), ("another/model", "8002", ['a "b"'])]


def test_an_adapter_of_zeros_is_served_as_the_base_model(tmp_path):
    untrained = altered_run(tmp_path / "untrained", zeros=True)
    file = protocol(tmp_path, arm(ARMS[0], untrained), arm("trained", "demo/single"))

    [(arguments, _)] = started(sim2human("vllm", file))

    assert f"--served-model-name={ARMS[0]}" in arguments
    assert [*adapters(arguments)] == ["trained"]


def test_a_stored_study_is_served_from_its_own_copies(tmp_path, home):
    run = altered_run(tmp_path / "run")
    file = protocol(tmp_path, arm(ARMS[0], run), arm("trained", "demo/single"))
    name = open_run(run).weights(0).name
    assert sim2human("study", "create", file, "--name", "kept").status == 0
    shutil.rmtree(run)

    [(arguments, _)] = started(sim2human("vllm", "kept"))

    assert adapters(arguments)[ARMS[0]] == str(home / "models" / name)
    shutil.rmtree(home / "models")
    assert "Check SIM2HUMAN_HOME" in sim2human("vllm", "kept").stderr


def test_a_task_with_tools_gets_a_parser(tmp_path):
    endpoint = {"url": URL, "model": "Qwen/Qwen3-8B"}
    arms = [{"name": name, "endpoint": endpoint, "prompt": name} for name in ARMS[:2]]
    file = write_protocol(tmp_path, protocol_data(built_in="customer-service", arms=arms))

    [(arguments, _)] = started(sim2human("vllm", file))

    assert arguments[1] == "Qwen/Qwen3-8B"
    assert value(arguments, "--tool-call-parser") == "hermes"
    assert "--enable-auto-tool-choice" in arguments
    assert "--enable-lora" not in arguments


def test_a_model_on_llama_cpp_gets_no_vllm_on_its_port(tmp_path):
    endpoint = {"provider": "llama.cpp", "url": "http://127.0.0.1:8124/v1", "model": "org/gguf"}
    file = protocol(tmp_path, arm(ARMS[0], "demo/base"), {"name": "b", "endpoint": endpoint})

    [(arguments, _)] = started(sim2human("vllm", file))

    assert value(arguments, "--port") == "8123"


@pytest.mark.parametrize(
    ("second", "remedy"),
    [
        ({"model": ARMS[0]}, "its own `endpoint.model`"),
        ({"endpoint": {"api_key_env": "OTHER_KEY"}}, "same `api_key_env`"),
        ({"url": "https://models.example.org/v1"}, "would need a proxy"),
        ({"base": "another/model"}, "own arm and port"),
    ],
)
def test_arms_that_no_server_could_answer_are_refused(tmp_path, second, remedy):
    changes = {"base": second["base"]} if "base" in second else {}
    options = {key: one for key, one in second.items() if key != "base"}
    run = altered_run(tmp_path / "run", **changes)

    outcome = sim2human(
        "vllm", protocol(tmp_path, arm(ARMS[0], "demo/base"), arm("b", run, **options))
    )

    assert (outcome.status, outcome.stdout) == (1, "")
    assert remedy in outcome.stderr


def test_a_recipe_gets_a_server_to_train_from_and_one_for_each_simulator():
    (policy, settings), *simulators = started(sim2human("vllm", "paper/population"))

    assert policy[1] == "Qwen/Qwen3-4B-Instruct-2507"
    options = "--logprobs-mode", "--max-loras", "--max-lora-rank", "--max-model-len"
    assert [value(policy, one) for one in options] == ["processed_logprobs", "6", "32", "8192"]
    assert settings["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] == "True"
    assert value(policy, "--gpu-memory-utilization") == "0.5"
    assert not any("--gpu-memory-utilization" in one for one, _ in simulators)
    assert [value(one, "--port") for one, _ in simulators] == [str(8002 + n) for n in range(6)]
    assert 'url = "http://127.0.0.1:8001/v1"' in sim2human("vllm", "small/single").stderr


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["paper/single", "--start"], "Start each with --port: 8001, 8002"),
        (["paper/single", "--port", "1"], "Use one of: 8001"),
        (["paper/singel"], "Did you mean 'paper/single'"),
        (["missing.toml"], "Check the path"),
        (["customer-service"], "Give `run`"),
        (["toy/single"], "can't run the toy model"),
        (["paper/single", "paper/base"], "not an option for vLLM"),
    ],
)
def test_a_mistake_gets_its_remedy(arguments, remedy):
    outcome = sim2human("vllm", *arguments)

    assert (outcome.status, outcome.stdout) == (1, "")
    assert remedy in outcome.stderr


def test_starting_without_vllm_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))

    assert "no `vllm` on PATH" in sim2human("vllm", "small/single", "--start").stderr


def test_start_runs_what_is_printed_and_needs_no_torch():
    arguments = ["vllm", "paper/single", "--port", "8001", "--start", "--", "--seed", "1 2"]
    script = "import sys; sys.modules['torch'] = None; from app.cli.main import run; run()"

    output = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True
    ).stdout

    [expected] = started(sim2human(*(one for one in arguments if one != "--start")))
    assert json.loads(output.splitlines()[-1]) == expected
    assert expected[0][-2:] == ["--seed", "1 2"]

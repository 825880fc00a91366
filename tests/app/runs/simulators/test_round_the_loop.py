import json
import shutil

from study.runs.manifest import open_run
from tests.support.brief_recipes import BRIEF, metrics
from tests.support.cli import sim2human
from tests.support.protocols import ARMS, protocol_data, write_protocol
from tests.support.site import read_csv

FITTED = """
[simulator]
name = "our-participants"
family = "toy"
weights = { base = "toy", adapter = "fitted" }
"""
CROSS_ONES = """
[[ensemble]]
name = "our-cross-participants"
family = "toy"
weights = { base = "toy", adapter = "fitted" }
steer = { mood = "negative" }
"""


def run(*arguments):
    result = sim2human(*arguments)
    assert result.status == 0, result.stderr
    return result


def test_from_a_rehearsal_to_a_simulator_to_a_run_and_back(
    toy_runs, toy_home, tmp_path, stand_in, monkeypatch
):
    monkeypatch.setenv("SIM2HUMAN_HOME", str(toy_home))
    arms = [
        {"name": name, "run": str(toy_runs[one])}
        for name, one in zip(ARMS, ("base", "single"), strict=False)
    ]
    protocol = write_protocol(tmp_path, protocol_data(arms=arms))
    export, fitted = tmp_path / "export", tmp_path / "fitted"

    def train(name, condition, more):
        recipe = tmp_path / f"{name}.toml"
        recipe.write_text(
            f'condition = "{condition}"' + BRIEF.format(url=stand_in.url) + FITTED + more
        )
        run("train", recipe, "--out", tmp_path / name)
        return open_run(tmp_path / name)

    run("rehearse", protocol, "--scripted", "--participants", 12, "--out", export)
    options = "--control", "dynamic", "--model", "toy", "--epochs", 3, "--learning-rate", 0.01
    assert (
        "no evidence about people"
        in run("simulator", "fit", export, *options, "--out", fitted).stdout
    )
    ensemble = train("ensemble", "ensemble", CROSS_ONES)
    population = train("population", "population", '[co_training]\nstart = "simulator"')
    run("receipt", ensemble.folder, population.folder, "--out", tmp_path / "receipt")

    assert set(metrics(ensemble.folder)[0]["simulators"]) == {
        "our-participants",
        "our-cross-participants",
    }
    start = population.manifest.trained_against[0].weights
    assert start.sha256 == ensemble.manifest.trained_against[0].weights.sha256
    first, *_, last = (one.weights for one in population.manifest.snapshots)
    assert first.sha256 == start.sha256 != last.sha256
    assert last.located(population.folder).fit.control == "dynamic"

    receipt = json.loads((tmp_path / "receipt" / "receipt.json").read_text())
    traced = {one["id"]: one["fitted"] for one in receipt["simulators"] if one["fitted"]}
    seed_sha256 = json.loads((export / "registration.json").read_text())["seed_sha256"]
    assert set(traced) == {
        "our-participants",
        "our-cross-participants",
        "our-participants (population)",
    }
    for one in traced.values():
        assert one["source"]["studies"] == [{"name": "rehearsal", "seed_sha256": seed_sha256}]
        assert (one["control"], one["dialogues"], one["held_out"]) == ("dynamic", 10, 2)
    assert traced["our-cross-participants"]["steer"] == {"mood": "negative"}
    assert "fitted_to_simulated" in [one["kind"] for one in receipt["warnings"]]
    page = (tmp_path / "receipt" / "receipt.html").read_text()
    assert "10 simulated dialogues of the study rehearsal" in page

    run(
        "rehearse",
        protocol,
        "--participants",
        4,
        "--simulator",
        fitted,
        "--out",
        tmp_path / "again",
    )
    again = read_csv(tmp_path / "again" / "participants.csv")
    assert all(row["donation"] for row in again)
    # A prompted simulator always sends the five messages that the task asks for.
    assert {row["user_messages"] for row in again} != {"5"}

    moved = tmp_path / "moved"
    shutil.copytree(fitted, moved / "fitted")
    resume = "train", shutil.copy(tmp_path / "ensemble.toml", moved), "--resume", "--out"
    run(*resume, shutil.copytree(ensemble.folder, moved / "run"))
    shutil.copy(ensemble.weights(0).adapter + "/adapter_model.safetensors", moved / "fitted")
    assert "other weights for the simulator" in sim2human(*resume, moved / "run").stderr

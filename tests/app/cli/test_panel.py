import json
import shutil
from contextlib import nullcontext
from statistics import fmean

import pytest

from study.simulators.scores import read_scores
from tests.support.cli import sim2human
from tests.support.model_stand_in import Status
from tests.support.serving import serving

HOSTED = """
episodes = 3
policy_decoding = {{ max_tokens = 8 }}

[[simulators]]
name = "hosted"
family = "other"
use = "held-out"
endpoint = {{ url = "{url}", model = "user", api_key_env = "PANEL_KEY", dialect = "openai" }}
"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "scores"


@pytest.fixture
def runs(toy_runs, tmp_path):
    return {name: shutil.copytree(toy_runs[name], tmp_path / name) for name in ("base", "single")}


@pytest.fixture
def hosted_panel(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("PANEL_KEY", "sk-secret")
    (tmp_path / "panel.toml").write_text(HOSTED.format(url=stand_in.url))
    return tmp_path / "panel.toml"


@pytest.fixture
def server_in_a_thread(toy_home, monkeypatch):
    """Still over HTTP, but without a child process that imports torch again."""
    from app.settings import Settings
    from training.sampling.server import create_server

    with serving(create_server(Settings().model_store, toy_home)) as url:
        monkeypatch.setattr("app.cli.panel.local_models", lambda *_: nullcontext(f"{url}/v1"))
        yield


def episodes(folder):
    return [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]


def test_scores_over_http_are_those_that_the_trainer_got(runs, out, home_with_toy):
    expected = read_scores(runs["base"] / "panel").scores
    shutil.rmtree(runs["base"] / "panel")

    result = sim2human("panel", runs["base"], "--out", out)

    assert result.status == 0, result.stderr
    for found, own in zip(read_scores(out).scores, expected, strict=True):
        assert (found.simulator, found.stop_reasons) == (own.simulator, own.stop_reasons)
        # In bf16, another batching can tip the draw of an appeal, which is worth 0.1 here.
        assert found.outcomes["donation"].mean == pytest.approx(
            own.outcomes["donation"].mean, abs=0.15
        )


def test_a_runs_own_episodes_are_reused(runs, out, stand_in, monkeypatch):
    monkeypatch.setattr("app.cli.panel.local_models", lambda *_: nullcontext(stand_in.url))

    result = sim2human("panel", *runs.values(), "--out", out)

    assert result.status == 0, result.stderr
    assert stand_in.requests == []
    own = {
        score.model_dump_json() for r in runs.values() for score in read_scores(r / "panel").scores
    }
    assert {score.model_dump_json() for score in read_scores(out).scores} == own
    [contrast] = json.loads((out / "comparison.json").read_text())["contrasts"]
    assert contrast["pairs"] == [["single", "base"]]
    assert "single − base" in result.stdout


@pytest.mark.usefixtures("server_in_a_thread")
def test_a_hosted_member_is_scored_and_its_key_is_not_stored(runs, out, hosted_panel, stand_in):
    result = sim2human("panel", runs["base"], "--out", out, "--panel", hosted_panel)

    assert result.status == 0, result.stderr
    [score] = read_scores(out).scores
    decisions = [one["episode"]["events"][-1]["value"] for one in episodes(out)]
    assert (score.policy, score.simulator, score.use) == ("base", "hosted", "held-out")
    assert score.outcomes["donation"].mean == pytest.approx(fmean(decisions))
    # The preflight's two replies and a decision, then three episodes of five and a decision.
    assert [one.headers["Authorization"] for one in stand_in.requests] == ["Bearer sk-secret"] * 21
    assert not any("sk-secret" in path.read_text() for path in out.iterdir())


@pytest.mark.usefixtures("server_in_a_thread")
def test_running_again_plays_only_the_episodes_that_failed(runs, out, hosted_panel, stand_in):
    command = ("panel", runs["base"], "--out", out, "--panel", hosted_panel)
    stand_in.queue(*[Status(401)] * 6)

    refused = sim2human(*command)
    assert "Simulator 'hosted': HTTP 401" in refused.stderr
    assert (refused.status, len(stand_in.requests)) == (1, 1)

    stand_in.spares_preflight = True
    all_failed, two_failed = sim2human(*command), sim2human(*command)
    stand_in.requests.clear()
    none_failed = sim2human(*command)

    assert (all_failed.status, two_failed.status, none_failed.status) == (1, 0, 0)
    assert "A simulator failed every episode" in all_failed.stderr
    assert "2 episodes failed for technical reasons and are left out" in two_failed.stderr
    assert len(stand_in.requests) == 2 * 6
    assert read_scores(out).scores[0].stop_reasons == {"finished": 3}


def refusal(*arguments):
    result = sim2human("panel", *arguments)
    assert result.status == 1
    return result.stderr


def edit_manifest(run, change):
    manifest = json.loads((run / "manifest.json").read_text())
    change(manifest)
    (run / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("revision", ["", ', revision = "main"'])
def test_the_selection_simulator_cannot_be_passed_off_as_held_out(runs, out, tmp_path, revision):
    (tmp_path / "panel.toml").write_text(
        '[[simulators]]\nname = "new"\nfamily = "toy"\nuse = "held-out"\n'
        f'weights = {{ base = "toy"{revision} }}'
    )

    message = refusal(runs["single"], "--out", out, "--panel", tmp_path / "panel.toml")

    assert "'new' is not held out" in message
    assert not out.exists()


def test_runs_with_different_panels_are_not_compared(runs, out):
    edit_manifest(runs["single"], lambda manifest: manifest["panel"].update(seed=1))

    assert "Give one panel for both with --panel" in refusal(*runs.values(), "--out", out)


def test_an_unfinished_run_is_not_scored(runs, out):
    edit_manifest(runs["single"], lambda manifest: manifest.update(selected_step=None))

    assert "has not finished" in refusal(runs["single"], "--out", out)


def test_a_missing_key_is_named_before_anything_is_played(runs, out, hosted_panel, monkeypatch):
    monkeypatch.delenv("PANEL_KEY")

    assert "PANEL_KEY is not set" in refusal(runs["base"], "--out", out, "--panel", hosted_panel)
    assert not out.exists()


def test_neither_a_run_nor_its_own_scores_are_written_over(runs):
    assert "not an empty folder" in refusal(runs["base"], "--out", runs["single"])
    assert "a run's own scores" in refusal(runs["base"], "--out", runs["single"] / "panel")

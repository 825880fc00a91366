"""Question answering and paired coding, through `sim2human train`."""

import asyncio
import json
import shutil
from statistics import fmean

import pytest

from study.runs.manifest import open_run
from study.tasks.qa.single_agent_eval import forced_answer, read_trials
from tests.support.brief_recipes import metrics
from tests.support.cli import sim2human
from tests.support.needs import require
from training.recipes.load import load_recipe


@pytest.fixture(autouse=True)
def shared_home(home, toy_home, monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_HOME", str(toy_home))


def run(*arguments):
    result = sim2human(*arguments)
    assert result.status == 0, result.stderr
    return result


def receipt(tmp_path, *runs):
    run("receipt", *runs, "--out", tmp_path / "receipt")
    return json.loads((tmp_path / "receipt" / "receipt.json").read_text())


def alone(folder, measure, group):
    trials = read_trials(folder).trials
    return fmean(getattr(one, measure) for one in trials if one.group == group)


def test_self_play_learns_not_to_search_for_what_it_knows(tmp_path):
    """Hedging takes more steps than these. benchmarks/question_answering.py runs them all."""
    before, after, recipe = tmp_path / "before", tmp_path / "after", tmp_path / "short.toml"
    recipe.write_text('extends = "toy/qa"\nupdate.steps = 3\nrollouts.scenarios = 48')

    run("train", "toy/qa-in-context", "--out", before)
    run("train", recipe, "--out", after)
    run("calibration", before, after, "--out", tmp_path / "page")

    assert alone(after, "searches", "memorised") < alone(before, "searches", "memorised") - 0.2
    assert alone(after, "f1", "memorised") > 0.8
    assert alone(before, "memory_f1", "not memorised") < 0.2
    assert "<img" in (tmp_path / "page" / "calibration.html").read_text()
    found = json.loads((tmp_path / "page" / "calibration.json").read_text())["runs"]
    assert found["after"]["parts"]["trained on"]["questions"] == 48
    schedules = {
        one["id"]: one["update_schedule"] for one in receipt(tmp_path, after)["simulators"]
    }
    assert "two anonymous helpers" in schedules["base-model (self-play)"]


def test_the_other_methods_are_compared_from_one_recipe(tmp_path):
    (recipe := tmp_path / "brief.toml").write_text(
        'extends = "toy/qa"\nupdate = { steps = 1, passes = 1 }\nalone.questions = 4\n'
        "rollouts = { scenarios = 8, group_size = 2 }\npanel.episodes = 2\nselection.episodes = 2"
    )

    run("compare", recipe, "--out", out := tmp_path / "all")

    names = ["base", "self-play-0", "deanonymised-0", "action-supervision-0"]
    assert list(json.loads((out / "calibration.json").read_text())["runs"]) == names
    # A label searches only where that finds what memory lacks, which is once for each such fact.
    [line] = metrics(out / "action-supervision-0")
    assert (line["kept"], line["f1"] + line["searches"]) == (16, pytest.approx(1, abs=0.07))
    uses = receipt(tmp_path, *(out / name for name in names[2:]))["uses"]["runs"]
    assert [one["training"] for one in uses] == [["base-model (deanonymised)"], []]


def test_only_a_groups_best_episode_is_kept_and_only_above_the_threshold():
    self_play, groups = load_recipe("toy/qa").method, ([0.98, 1.0], [0.49, -0.02], [], [0.5])

    assert [self_play.kept(rewards) for rewards in groups] == [[1], [], [], [0]]


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ('extends = "toy/coding"\ncondition = "self-play"', "self-play is for question answering"),
        ('extends = "small/qa"', "sim2human data get qed"),
        ('extends = "toy/coding"\ntask = "coding"', "git clone https://github.com/cooperbench"),
    ],
)
def test_an_impossible_recipe_is_refused(tmp_path, recipe, message):
    (path := tmp_path / "recipe.toml").write_text(recipe)

    assert message in sim2human("train", path, "--out", tmp_path / "run").stderr


def test_a_coding_policy_trains_with_a_partner_from_a_pool(tmp_path):
    require(shutil.which("bwrap"), "bubblewrap")
    (recipe := tmp_path / "brief.toml").write_text(
        'extends = "toy/coding"\ncondition = "population"\nupdate.steps = 2\n'
        "rollouts = { scenarios = 3, group_size = 4 }\npanel.episodes = 2\nselection.episodes = 2"
    )

    run("train", recipe, "--out", out := tmp_path / "run")

    manifest, lines = open_run(out).manifest, metrics(out)
    assert len({one.weights.sha256 for one in manifest.checkpoints}) == 2
    assert [line["simulator_reward"] for line in lines] == [line["reward"] for line in lines]
    [trained] = receipt(tmp_path, out)["training"]["runs"]
    assert (trained["task"], trained["simulator_reward"]["kind"]) == (
        "coding-example",
        "cooperative",
    )


@pytest.mark.parametrize(("text", "answer"), [("tin\nThem: more", "tin"), ("#HEDGE tin", "")])
def test_a_forced_answer_is_read_as_the_game_would_read_it(text, answer):
    class Model:
        async def continued(self, *_):
            return text

    assert asyncio.run(forced_answer(Model(), [], None, 0)) == answer

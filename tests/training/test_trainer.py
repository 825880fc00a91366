import json
import shutil
import signal
import subprocess
import sys
from statistics import fmean

import pytest
from filelock import FileLock

from study.dialogue.episode import AGENT, USER, Said
from study.dialogue.model import ModelError
from study.errors import UserError
from study.progress import quiet
from study.runs.manifest import open_run
from study.runs.weights import adapter_digest
from study.simulators.scores import read_scores
from study.tasks.persuasion import Persuasion
from tests.model_stand_in import Status
from training import trainer
from training.grpo import Learner
from training.recipes.load import load_recipe
from training.sampling.local import LocalModel

BRIEF = """
extends = "toy/{condition}"
rollouts = {{ scenarios = 2, group_size = 4, exchanges = 2 }}
update = {{ steps = 2 }}
selection = {{ every = 1, episodes = 2 }}

[panel]
episodes = 2

[[panel.simulators]]
name = "chooser"
family = "hosted"
use = "selection"
endpoint = {{ url = "{url}", model = "chooser" }}

[[panel.simulators]]
name = "unseen"
family = "hosted"
use = "held-out"
endpoint = {{ url = "{url}", model = "unseen" }}
"""

KILLED_AFTER_STEP_5 = """
import os, signal, sys
from pathlib import Path
from training.recipes.load import load_recipe
from training.trainer import train

def progress(label, done, total):
    if label.startswith("Training") and done == 5:
        os.kill(os.getpid(), signal.SIGKILL)

out, home = map(Path, sys.argv[1:])
train(load_recipe("toy/co-training"), out, resume=False, home=home, data=home, progress=progress)
"""


@pytest.fixture
def train(toy_home):
    def run(recipe, out, resume=False):
        return trainer.train(
            recipe, out, resume=resume, home=toy_home, data=toy_home, progress=quiet
        )

    return run


@pytest.fixture
def brief(stand_in, tmp_path):
    def recipe(condition):
        path = tmp_path / "brief.toml"
        path.write_text(BRIEF.format(condition=condition, url=stand_in.url))
        return load_recipe(str(path))

    return recipe


@pytest.fixture
def rollouts(monkeypatch):
    """Each step's episodes, as they are played."""
    steps, roll_out = [], trainer.roll_out

    async def watched(*arguments):
        groups = await roll_out(*arguments)
        steps.append([rollout for group in groups for rollout in group])
        return groups

    monkeypatch.setattr(trainer, "roll_out", watched)
    return steps


@pytest.fixture
def lessons(monkeypatch):
    """Each learner with the attempts that it is given, in order."""
    given, learn = [], Learner.learn

    def watched(self, groups):
        given.append((self, [attempt for group in groups for attempt in group]))
        return learn(self, groups)

    monkeypatch.setattr(Learner, "learn", watched)
    return given


def metrics(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def untimed(folder):
    return [line | {"seconds": None} for line in metrics(folder)]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def held_out_donation(folder):
    scores = read_scores(folder / "panel").scores
    [score] = [one for one in scores if one.use == "held-out" and one.selected]
    return score.outcomes["donation"].mean


def test_training_raises_the_reward(toy_runs):
    # One appeal in four moves a user, and the best appeal moves three users in four.
    rewards = [line["reward"] for line in metrics(toy_runs["single"])]

    assert fmean(rewards[-2:]) > fmean(rewards[:2]) + 0.15
    assert held_out_donation(toy_runs["single"]) > held_out_donation(toy_runs["base"]) + 0.2


def test_every_condition_starts_from_the_base_conditions_weights(toy_runs):
    base = open_run(toy_runs["base"])

    assert (base.selected_step, metrics(base.folder)) == (0, [])
    assert {open_run(run).weights(0).name for run in toy_runs.values()} == {base.weights(0).name}


def test_each_step_is_logged(toy_runs):
    lines = metrics(toy_runs["co-training"])

    assert [line["step"] for line in lines] == list(range(1, 9))
    assert lines[0]["kl"] == pytest.approx(0, abs=1e-4)
    for line in lines:
        assert line.keys() >= {"entropy", "kl", "zero_variance_share", "all_fail_share"}
        assert line["simulator_reward"] == pytest.approx(1 - line["reward"])
        assert sum(line["stop_reasons"].values()) == 6 * 6


def test_no_two_checkpoints_share_their_weights(toy_runs):
    checkpoints = toy_runs["co-training"] / "checkpoints"

    digests = [adapter_digest(path.parent) for path in checkpoints.rglob("*.safetensors")]

    # The start, and then a policy and a simulator at steps 4 and 8.
    assert len(set(digests)) == len(digests) == 5
    assert not list(toy_runs["single"].glob("checkpoints/*/simulator"))


def test_each_role_learns_from_its_own_tokens_and_rewards(
    train, brief, tmp_path, rollouts, lessons
):
    train(brief("co-training"), tmp_path / "run")

    for role, (learner, attempts) in zip((AGENT, USER), lessons[:2], strict=True):
        for attempt, rollout in zip(attempts, rollouts[0], strict=True):
            said = [
                e.text for e in rollout.episode.events if isinstance(e, Said) and e.role == role
            ]
            decode, share = learner.backbone.tokens.decode, rollout.episode.outcomes["donation"] / 2
            assert rollout.models[role].adapter == learner.adapter
            assert [decode(turn.completion).strip() for turn in attempt.turns] == said
            assert attempt.reward == pytest.approx(share if role == AGENT else 1 - share)


def test_conditions_meet_the_same_training_scenarios(train, brief, tmp_path, rollouts):
    train(brief("single"), tmp_path / "single")
    train(brief("verbalized"), tmp_path / "verbalized")

    met = [[rollout.episode.scenario for rollout in step] for step in rollouts]
    assert met[:2] == met[2:]
    assert all(scenario.startswith("train-") for step in met for scenario in step)


def test_failed_episodes_are_dropped_and_counted(
    train, brief, tmp_path, rollouts, lessons, monkeypatch
):
    choose = LocalModel.choose

    async def unreliable(self, messages, options, seed):
        if seed % 3 == 0:
            raise ModelError("the server fell over")
        return await choose(self, messages, options, seed)

    monkeypatch.setattr(LocalModel, "choose", unreliable)

    line = metrics(train(brief("single"), tmp_path / "run").folder)[0]

    shares = [one.episode.outcomes["donation"] / 2 for one in rollouts[0] if one.episode.outcomes]
    assert 0 < len(shares) < 8
    assert line["stop_reasons"] == {"finished": len(shares), "server_error": 8 - len(shares)}
    assert line["reward"] == pytest.approx(fmean(shares))
    assert [attempt.reward for attempt in lessons[0][1]] == shares


def test_a_step_in_which_every_episode_fails_stops_the_run(train, brief, tmp_path, monkeypatch):
    async def down(*_):
        raise ModelError("the server fell over")

    monkeypatch.setattr(LocalModel, "choose", down)

    with pytest.raises(UserError, match=r"Every episode of step 1 failed \(the server fell over"):
        train(brief("single"), tmp_path / "run")


def test_the_checkpoint_is_chosen_without_the_held_out_simulator(train, brief, stand_in, tmp_path):
    def decide(model, amount, episodes):
        stand_in.queue(*[json.dumps({"choice": amount})] * episodes, model=model)

    # Each selection episode has two replies and a decision, and the decision's JSON serves as both.
    decide("chooser", "1.50", 2 * 3)
    decide("chooser", "0.50", 2 * 3)

    run = train(brief("single"), tmp_path / "run")

    assert [one.selection_reward for one in run.manifest.checkpoints] == [None, 0.75, 0.25]
    assert run.selected_step == 1
    scores = read_scores(run.folder / "panel").scores
    assert [(s.step, s.selected) for s in scores if s.use == "held-out"] == [(1, True), (2, False)]
    for bodies, split in ((stand_in.bodies[:12], "selection"), (stand_in.bodies[12:], "test")):
        briefs = tuple(scenario.brief for scenario in Persuasion().scenarios(split))
        assert all(body["messages"][0]["content"].endswith(briefs) for body in bodies)
    assert {body["model"] for body in stand_in.bodies[:12]} == {"chooser"}


def test_the_panel_does_not_inherit_trainings_sampling_mode(train, brief, stand_in, tmp_path):
    train(brief("verbalized"), tmp_path / "run")

    formats = [body["response_format"] for body in stand_in.bodies if "response_format" in body]
    assert {one["json_schema"]["name"] for one in formats} == {"choice"}
    # The prompt and the task's five exchanges, though training had two.
    assert max(len(body["messages"]) for body in stand_in.bodies) == 1 + 2 * 5 + 1


def test_a_killed_run_resumes_to_the_same_weights(train, toy_runs, toy_home, tmp_path):
    out, unbroken = tmp_path / "co-training", toy_runs["co-training"]
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_STEP_5, out, toy_home])
    assert (killed.returncode, len(metrics(out))) == (-signal.SIGKILL, 5)

    train(load_recipe("toy/co-training"), out, resume=True)

    assert contents(out / "checkpoints") == contents(unbroken / "checkpoints")
    assert untimed(out) == untimed(unbroken)
    assert read_scores(out / "panel") == read_scores(unbroken / "panel")


def test_a_run_stopped_inside_a_checkpoint_resumes_to_the_same_weights(
    train, brief, stand_in, tmp_path
):
    recipe, out = brief("single"), tmp_path / "run"
    stand_in.queue(*['{"choice": "1.00"}'] * 6, Status(401), Status(401))
    with pytest.raises(UserError, match=r"'chooser' failed every episode \(HTTP 401.*--resume"):
        train(recipe, out)
    without_state = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pt"))

    resumed = train(recipe, out, resume=True)

    unbroken = train(recipe, tmp_path / "unbroken")
    assert [one.step for one in resumed.manifest.checkpoints] == [0, 1, 2]
    assert contents(out / "checkpoints") == contents(unbroken.folder / "checkpoints")
    with pytest.raises(UserError, match=r"resume\.pt is missing"):
        train(recipe, without_state, resume=True)


@pytest.fixture
def finished(toy_runs, tmp_path):
    """A finished run, which the test must leave as it was."""
    folder = shutil.copytree(toy_runs["single"], tmp_path / "single")
    before = contents(folder)
    yield folder
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("recipe", "resume", "message"),
    [
        ("toy/single", False, "already holds a run. Add --resume"),
        ("toy/verbalized", True, "another recipe: condition changed"),
    ],
)
def test_an_existing_run_is_never_overwritten(train, finished, recipe, resume, message):
    with pytest.raises(UserError, match=message):
        train(load_recipe(recipe), finished, resume)


def test_resuming_a_finished_run_changes_nothing(train, finished):
    selected = open_run(finished).selected_step

    assert train(load_recipe("toy/single"), finished, resume=True).selected_step == selected


def test_a_run_does_not_resume_under_other_prompts(train, finished, monkeypatch):
    monkeypatch.setattr("study.tasks.persuasion.AGENT_PROMPT", "Ask nicely.")

    with pytest.raises(UserError, match="prompts or limits have changed"):
        train(load_recipe("toy/single"), finished, resume=True)


def test_two_processes_do_not_train_in_one_folder(train, finished):
    with FileLock(finished / ".lock"), pytest.raises(UserError, match="Another process"):
        train(load_recipe("toy/single"), finished, resume=True)

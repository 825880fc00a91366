import json
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from statistics import fmean

import pytest
from filelock import FileLock
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from study.common.errors import UserError
from study.dialogue.model import ModelError
from study.runs.manifest import open_run
from study.simulators.scores import read_scores
from study.simulators.weights import adapter_digest
from study.tasks.persuasion import Persuasion
from tests.support.brief_recipes import contents, metrics, untimed
from tests.support.model_stand_in import Status
from training.conditions.rollouts import SimulatorSampler
from training.model.backbone import Backbone
from training.recipes.load import load_recipe
from training.sampling.local import LocalModel
from training.trainer.tensorboard import Events

# Killed as the fifth step's state is about to replace the fourth's, its copies already written.
KILLED_IN_STEP_5 = """
import json, os, signal, sys
from pathlib import Path
from study.common.progress import quiet
from training.trainer.run_state import RunState
from training.recipes.schema import Recipe
from training.trainer.training_run import train

save = RunState.save

def save_or_die(state, learners):
    if len(state.metrics) == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    save(state, learners)

RunState.save = save_or_die
recipe, out, home = Recipe.model_validate_json(sys.argv[1]), *map(Path, sys.argv[2:])
train(recipe, out, resume=False, home=home, data=home, progress=quiet)
"""


def test_every_condition_starts_from_the_base_conditions_weights(toy_runs):
    base = open_run(toy_runs["base"])

    assert (base.selected_step, metrics(base.folder)) == (0, [])
    assert {open_run(run).weights(0).name for run in toy_runs.values()} == {base.weights(0).name}


def test_each_step_is_logged(toy_runs):
    lines, recipe = metrics(toy_runs["co-training"]), load_recipe("toy/co-training")
    plan = recipe.rollouts

    assert [line["step"] for line in lines] == list(range(1, recipe.steps + 1))
    assert lines[0]["kl"] == pytest.approx(0, abs=1e-4)
    for line in lines:
        assert line.keys() >= {"entropy", "kl", "zero_variance_share", "all_fail_share"}
        assert line["simulator_reward"] == pytest.approx(1 - line["reward"])
        assert sum(line["stop_reasons"].values()) == plan.scenarios * plan.group_size


def test_each_checkpoint_is_hashed_and_none_shares_its_weights(toy_runs):
    folder = toy_runs["co-training"]
    first, *later = open_run(folder).manifest.checkpoints

    recorded = [
        first.weights,
        *(weights for one in later for weights in (one.weights, one.simulator)),
    ]

    digests = [adapter_digest(path.parent) for path in folder.glob("checkpoints/**/*.safetensors")]
    assert sorted(set(digests)) == sorted(weights.sha256 for weights in recorded)
    assert len({path.stat().st_mode for path in folder.glob("checkpoints/**/adapter_*")}) == 1
    assert not list(toy_runs["single"].glob("checkpoints/*/simulator"))
    assert not [path.name for path in folder.rglob(".*") if path.name != ".lock"]


def test_failed_episodes_are_dropped_and_counted(
    train, brief, tmp_path, steps, lessons, monkeypatch
):
    choose = LocalModel.choose

    async def unreliable(self, messages, options, seed):
        if seed % 3 == 0:
            raise ModelError("the server fell over")
        return await choose(self, messages, options, seed)

    monkeypatch.setattr(LocalModel, "choose", unreliable)

    line = metrics(train(brief("single"), tmp_path / "run").folder)[0]

    shares = [one.episode.outcomes["donation"] / 2 for one in steps[0][1] if one.episode.outcomes]
    assert 0 < len(shares) < 8
    assert line["stop_reasons"] == {"finished": len(shares), "server_error": 8 - len(shares)}
    assert line["reward"] == pytest.approx(fmean(shares))
    assert len(lessons[0][1]) == len(shares)


def test_a_step_in_which_every_episode_fails_stops_the_run(train, brief, tmp_path, monkeypatch):
    async def down(*_):
        raise ModelError("the server fell over")

    monkeypatch.setattr(LocalModel, "choose", down)

    with pytest.raises(UserError, match=r"Every episode of step 1 failed \(the server fell over"):
        train(brief("single"), tmp_path / "run")


def test_an_adversary_that_falls_silent_stops_the_run_with_advice(
    train, brief, tmp_path, monkeypatch
):
    async def silent(*_):
        return ""

    def hush_the_user(sampler, *arguments):
        name, player = user(sampler, *arguments)
        player.model.text = silent
        return name, player

    user = SimulatorSampler.user
    monkeypatch.setattr(SimulatorSampler, "user", hush_the_user)

    with pytest.raises(UserError, match=r"learnt to say nothing\)\. Raise co_training\.kl"):
        train(brief("co-training"), tmp_path / "run")


def test_a_checkpoint_counts_its_failed_episodes_and_stops_at_a_majority(
    train, brief, stand_in, tmp_path
):
    def recipe(failures):
        stand_in.queue(*[Status(401)] * failures, model="chooser")
        return brief("single", selection={"episodes": 4}, update={"steps": 1})

    with pytest.raises(UserError, match="'chooser' failed 3 of 4 episodes"):
        train(recipe(3), tmp_path / "run")
    run = train(recipe(2), tmp_path / "run", resume=True)

    assert [one.failed_episodes for one in run.manifest.checkpoints] == [2, 0]


def test_a_dead_panel_simulator_fails_the_run_until_its_key_is_put_right(
    train, brief, hosted, stand_in, tmp_path, monkeypatch
):
    monkeypatch.setenv("LATE_KEY", "opens")
    stand_in.queue(*[Status(401)] * 2, model="unseen")
    with pytest.raises(UserError, match="a simulator on the panel failed every episode"):
        train(brief("base"), tmp_path / "run")
    unseen = hosted("unseen") | {"use": "held-out"}
    unseen["endpoint"] |= {"api_key_env": "LATE_KEY", "timeout_seconds": 99}
    simulators = [hosted("chooser") | {"use": "selection"}, unseen]

    run = train(brief("base", panel={"simulators": simulators}), tmp_path / "run", resume=True)

    assert [one.outcomes["donation"].n for one in read_scores(run.folder / "panel").scores] == [
        2
    ] * 3
    assert stand_in.requests[-1].headers["Authorization"] == "Bearer opens"


def test_a_copy_of_the_warm_start_is_not_held_out(train, brief, hosted, toy_runs, tmp_path):
    copy = {"base": "toy", "adapter": str(toy_runs["base"] / "checkpoints/step-0000")}
    simulators = [
        hosted("chooser") | {"use": "selection"},
        {"name": "unseen", "family": "toy", "use": "held-out", "weights": copy},
    ]

    with pytest.raises(UserError, match="'unseen' has the weights of the training simulator"):
        train(brief("single", panel={"simulators": simulators}), tmp_path / "run")

    assert not (tmp_path / "run").exists()


def test_a_file_managers_litter_does_not_stop_a_run(train, brief, tmp_path):
    def litter(state):
        for part in ("checkpoints", "pool"):
            (state.folder / part / ".DS_Store").touch()

    assert train(brief("population"), tmp_path / "run", watch=litter).selected_step


def test_a_run_does_not_resume_on_another_commit_of_its_model(train, brief, tmp_path, monkeypatch):
    def stop(_):
        raise KeyboardInterrupt

    def from_the_hub(*arguments):
        backbone = load(*arguments)
        backbone.commit = commit
        return backbone

    load, commit, out = Backbone.load, "aaa", tmp_path / "run"
    monkeypatch.setattr(Backbone, "load", from_the_hub)
    with pytest.raises(KeyboardInterrupt):
        train(brief("single"), out, watch=stop)
    commit = "bbb"

    with pytest.raises(UserError, match="began with commit aaa of toy, and this machine has bbb"):
        train(brief("single"), out, resume=True)


def test_the_checkpoint_is_chosen_without_the_held_out_simulator(train, brief, stand_in, tmp_path):
    def decide(model, amount, episodes):
        stand_in.queue(*[json.dumps({"choice": amount})] * episodes, model=model)

    # Each selection episode has two replies and a decision, and the decision's JSON serves as both.
    decide("chooser", "2.00", 2 * 3)
    decide("chooser", "1.50", 2 * 3)
    decide("chooser", "0.50", 2 * 3)
    for amount in ("0.00", "0.50", "2.00"):
        decide("unseen", amount, 2 * 3)

    run = train(brief("single", selection={"watch_held_out": True}), tmp_path / "run")

    assert [one.selection_reward for one in run.manifest.checkpoints] == [1, 0.75, 0.25]
    assert [one.held_out_reward for one in run.manifest.checkpoints] == [0, 0.25, 1]
    assert run.selected_step == 1
    scores = read_scores(run.folder / "panel").scores
    assert [(s.step, s.selected) for s in scores if s.use == "held-out"] == [(1, True), (2, False)]
    for bodies, split in ((stand_in.bodies[:36], "selection"), (stand_in.bodies[36:], "test")):
        briefs = tuple(scenario.brief for scenario in Persuasion().scenarios(split))
        assert all(body["messages"][0]["content"].endswith(briefs) for body in bodies)


def test_the_panel_does_not_inherit_trainings_sampling_mode(train, brief, stand_in, tmp_path):
    train(brief("verbalized"), tmp_path / "run")

    formats = [body["response_format"] for body in stand_in.bodies if "response_format" in body]
    assert {one["json_schema"]["name"] for one in formats} == {"choice"}
    # The prompt and the task's five exchanges, though training had two.
    assert max(len(body["messages"]) for body in stand_in.bodies) == 1 + 2 * 5 + 1


def test_a_killed_run_resumes_to_the_same_weights_and_pool(train, brief, toy_home, tmp_path):
    recipe, out = brief("population", update={"steps": 7}), tmp_path / "killed" / "run"
    arguments = [recipe.model_dump_json(), out, toy_home]
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_STEP_5, *arguments])
    assert (killed.returncode, len(metrics(out))) == (-signal.SIGKILL, 4)

    resumed = train(recipe, out, resume=True)

    unbroken = train(recipe, tmp_path / "run")
    assert contents(out).keys() == contents(unbroken.folder).keys()
    for part in ("checkpoints", "pool"):
        assert contents(out / part) == contents(unbroken.folder / part) != {}
    assert resumed.manifest.snapshots == unbroken.manifest.snapshots
    assert untimed(out) == untimed(unbroken.folder)
    # A server's timing decides which chats share a batch, so rounding can change a rare word.
    uncounted = {"scores": {"__all__": {"tokens"}}}
    scores = [read_scores(run / "panel") for run in (out, unbroken.folder)]
    assert scores[0].model_dump(exclude=uncounted) == scores[1].model_dump(exclude=uncounted)


def test_a_run_that_diverges_stops_with_its_last_checkpoint_whole(train, brief, tmp_path, lessons):
    def ruin(_):
        lessons[0][0].optimiser.param_groups[0]["lr"] = 1e30

    with pytest.raises(UserError, match=r"not finite\. Lower .* whole up to step 1\."):
        train(brief("single"), tmp_path / "run", watch=ruin)

    run = open_run(tmp_path / "run")
    assert [one.step for one in run.manifest.checkpoints] == [0, 1]
    saved = load_file(f"{run.weights(1).adapter}/adapter_model.safetensors")
    assert all(weight.isfinite().all() for weight in saved.values())
    assert train(brief("single"), run.folder, resume=True).manifest.checkpoints[-1].step == 2


def test_an_unfinished_run_can_be_lengthened(train, brief, tmp_path):
    def stop(_):
        raise KeyboardInterrupt

    out, longer = tmp_path / "run", brief("population", update={"steps": 3})
    with pytest.raises(KeyboardInterrupt):
        train(brief("population"), out, watch=stop)
    with pytest.raises(KeyboardInterrupt):
        train(longer, out, resume=True, watch=stop)
    with pytest.raises(UserError, match="has taken 2 of its 3 steps, so it can't change to 2"):
        train(brief("population"), out, resume=True)

    run, unbroken = train(longer, out, resume=True), train(longer, tmp_path / "unbroken")

    assert contents(out / "checkpoints") == contents(unbroken.folder / "checkpoints")
    assert run.manifest.recipe == unbroken.manifest.recipe
    with pytest.raises(UserError, match="another recipe: update changed"):
        train(brief("population", update={"steps": 4}), out, resume=True)


def test_tensorboard_has_each_step_once_though_the_run_was_resumed(train, brief, tmp_path):
    recipe, out = brief("single", update={"steps": 3}), tmp_path / "run"

    def write_and_stop(state):
        events(state)
        if len(state.metrics) == 2:
            raise KeyboardInterrupt

    with closing(Events()) as events, pytest.raises(KeyboardInterrupt):
        train(recipe, out, watch=write_and_stop)
    with closing(Events()) as events:
        train(recipe, out, resume=True, watch=events)

    read = EventAccumulator(str(out / "tensorboard"), purge_orphaned_data=False).Reload()
    logged = [(line["step"], pytest.approx(line["reward"])) for line in metrics(out)]
    assert [(one.step, one.value) for one in read.Scalars("reward")] == logged
    assert [one.step for one in read.Scalars("selection_reward")] == [0, 1, 2, 3]


def test_a_run_stopped_inside_a_checkpoint_resumes_to_the_same_weights(
    train, brief, stand_in, tmp_path
):
    recipe, out = brief("single"), tmp_path / "run"
    stand_in.queue(*['{"choice": "1.00"}'] * 12, Status(401), Status(401))
    with pytest.raises(UserError, match=r"'chooser' failed 2 of 2 episodes \(HTTP 401.*--resume"):
        train(recipe, out)
    without_state = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns("*.pt"))

    resumed = train(recipe, out, resume=True)

    unbroken = train(recipe, tmp_path / "unbroken")
    assert [one.step for one in resumed.manifest.checkpoints] == [0, 1, 2]
    assert contents(out / "checkpoints") == contents(unbroken.folder / "checkpoints")
    with pytest.raises(UserError, match=r"resume\.pt is missing"):
        train(recipe, without_state, resume=True)
    (without_state / "resume.pt").write_bytes(b"PK")
    with pytest.raises(UserError, match=r"resume\.pt is damaged"):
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
    with_less_memory = load_recipe("toy/single", update={"micro_batch_tokens": 9})

    assert train(with_less_memory, finished, resume=True).selected_step == selected


def test_a_run_does_not_resume_under_other_prompts(train, finished, monkeypatch):
    monkeypatch.setattr("study.tasks.persuasion.AGENT_PROMPT", "Ask nicely.")

    with pytest.raises(UserError, match="prompts or limits have changed"):
        train(load_recipe("toy/single"), finished, resume=True)


def test_two_processes_do_not_train_in_one_folder(train, finished):
    with FileLock(finished / ".lock"), pytest.raises(UserError, match="Another process"):
        train(load_recipe("toy/single"), finished, resume=True)

import json
from collections import Counter

import pytest
from scipy.stats import zscore

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER, Said
from study.runs.manifest import open_run
from study.simulators.weights import adapter_digest
from study.tasks.persuasion.personas import LIVES
from tests.support.brief_recipes import metrics
from tests.support.model_stand_in import Status

ONE_STEP = {"steps": 1}


def asked(stand_in, model):
    """The requests made in training, which never uses the panel's scenarios."""
    known = LIVES["train"]
    bodies = (body for body in stand_in.bodies if body["model"] == model)
    return [one for one in bodies if any(life in one["messages"][0]["content"] for life in known)]


def test_conditions_meet_the_same_training_scenarios(train, brief, tmp_path, steps):
    train(brief("single"), tmp_path / "single")
    train(brief("verbalized"), tmp_path / "verbalized")

    met = [[rollout.episode.scenario for rollout in rollouts] for _, rollouts in steps]
    assert met[:2] == met[2:]
    assert all(scenario.startswith("train-") for step in met for scenario in step)


def test_a_hosted_model_can_be_the_frozen_simulator(train, brief, hosted, stand_in, tmp_path):
    run = train(brief("single", simulator=hosted("frozen"), update=ONE_STEP), tmp_path / "run")

    # Two replies and a decision in each of eight episodes.
    assert len(asked(stand_in, "frozen")) == 8 * 3
    assert [one.name for one in run.manifest.trained_against] == ["frozen"]
    assert [one.name for one in run.manifest.panel.simulators] == ["frozen", "chooser", "unseen"]
    assert run.manifest.reward == "sampled"


def test_each_episode_keeps_one_persona_and_the_panel_has_none(
    train, brief, hosted, stand_in, tmp_path
):
    personas = ["You shout.", "You whisper."]
    recipe = brief(
        "persona", simulator=hosted("frozen"), persona={"personas": personas}, update=ONE_STEP
    )

    train(recipe, tmp_path / "run")

    prompts = Counter(body["messages"][0]["content"] for body in asked(stand_in, "frozen"))
    assert {prompt.rpartition("\n")[2] for prompt in prompts} == set(personas)
    # More prompts than groups, and each in both replies and the decision of its episodes.
    assert len(prompts) > 2
    assert {count % 3 for count in prompts.values()} == {0}
    every = [body["messages"][0]["content"] for body in stand_in.bodies]
    assert sum(prompt.endswith(tuple(personas)) for prompt in every) == prompts.total()


def test_an_ensemble_takes_turns_by_episode(train, brief, hosted, stand_in, tmp_path, steps):
    run = train(brief("ensemble", ensemble=[hosted("b"), hosted("c")]), tmp_path / "run")

    order = [rollout.simulator for _, rollouts in steps for rollout in rollouts]
    assert order == (["warm-start", "b", "c"] * 6)[:16]
    assert (len(asked(stand_in, "b")), len(asked(stand_in, "c"))) == (5 * 3, 5 * 3)
    assert [one.name for one in run.manifest.trained_against] == ["warm-start", "b", "c"]
    assert {one.lineage_key for one in run.manifest.trained_against} <= run.manifest.seen.keys()
    assert run.manifest.reward == "mixed"


def test_one_dead_member_of_an_ensemble_stops_the_run(train, brief, hosted, stand_in, tmp_path):
    recipe, out = brief("ensemble", ensemble=[hosted("b")], update={"steps": 4}), tmp_path / "run"
    stand_in.queue(*[Status(401)] * 4 * 3, model="b")

    with pytest.raises(UserError, match=r"'b' have failed in 3 steps.*HTTP 401.*up to step 2"):
        train(recipe, out)

    assert [one.step for one in open_run(out).manifest.checkpoints] == [0, 1, 2]
    train(recipe, out, resume=True)
    assert [line["simulators"]["b"]["failed"] for line in metrics(out)] == [4, 4, 0, 0]


def test_a_simulator_that_cannot_list_replies_is_refused_before_the_run_is_laid_out(
    train, brief, hosted, stand_in, tmp_path
):
    recipe, stand_in.spares_preflight = brief("verbalized", simulator=hosted("frozen")), False
    stand_in.queue(*["Only words."] * 30, model="frozen")

    with pytest.raises(UserError, match=r"Simulator 'frozen': unreadable reply.*Only words"):
        train(recipe, tmp_path / "run")

    assert not (tmp_path / "run").exists()
    assert {body["model"] for body in stand_in.bodies} == {"frozen", "chooser", "unseen"}


@pytest.mark.parametrize(("draw", "sent"), [("prob", {"Yes."}), ("random", {"Yes.", "No."})])
def test_a_verbalized_reply_is_drawn_as_the_recipe_says(
    train, brief, hosted, stand_in, tmp_path, steps, draw, sent
):
    replies = [{"text": "Yes.", "probability": 1}, {"text": "No.", "probability": 0}]
    # Each decision finds a choice in the same JSON.
    stand_in.queue(*[json.dumps({"replies": replies, "choice": "1.00"})] * 24, model="frozen")
    plan = {"candidates": 2, "draw": draw}

    recipe = brief("verbalized", simulator=hosted("frozen"), verbalized=plan, update=ONE_STEP)
    train(recipe, tmp_path / "run")

    events = [event for rollout in steps[0][1] for event in rollout.episode.events]
    assert {one.text for one in events if isinstance(one, Said) and one.role == USER} == sent


@pytest.mark.parametrize(("reward", "sign"), [("adversarial", -1), ("cooperative", 1)])
def test_each_role_learns_from_its_own_tokens_and_rewards(
    train, brief, tmp_path, steps, lessons, reward, sign
):
    train(brief("co-training", co_training={"reward": reward}, update=ONE_STEP), tmp_path / "run")

    [(_, rollouts)], checked = steps, 0
    donations = [rollout.episode.outcomes["donation"] for rollout in rollouts]
    for role, (learner, attempts) in zip((AGENT, USER), lessons, strict=True):
        for attempt, rollout in zip(attempts, rollouts, strict=True):
            events = [one for one in rollout.episode.events if one.role == role]
            written = [learner.backbone.tokens.decode(one.completion) for one in attempt.turns]
            assert [*map(str.strip, written)] == [e.text for e in events if isinstance(e, Said)]
        for group in (slice(4), slice(4, 8)):
            if max(donations[group]) - min(donations[group]) > 0.05:
                expected = zscore(donations[group], ddof=1) * (1 if role == AGENT else sign)
                assert [one.advantage for one in attempts[group]] == pytest.approx(expected, 0.02)
                checked += 1
    assert checked


def test_each_step_meets_the_simulator_that_the_last_one_left(train, brief, tmp_path, steps):
    run = train(brief("co-training"), tmp_path / "run")

    after_one = run.manifest.checkpoints[1]
    second, _ = steps[1]
    assert second.policy.sha256 == after_one.weights.sha256
    assert [one.sha256 for one in second.simulators.values()] == [after_one.simulator.sha256]


def test_the_pool_is_first_in_first_out_and_its_snapshots_differ(train, brief, tmp_path, steps):
    recipe = brief(
        "population",
        population={"size": 2, "every": 2},
        update={"steps": 7},
        selection={"every": 2},
    )

    run = train(recipe, tmp_path / "run")

    pools = [[0], [0], [0, 2], [0, 2], [2, 4], [2, 4], [4, 6]]
    hashes = {one.step: one.weights.sha256 for one in run.manifest.snapshots}
    assert len(set(hashes.values())) == 4
    for (sampler, rollouts), pool in zip(steps, pools, strict=True):
        assert [one.sha256 for one in sampler.simulators.values()] == [
            hashes[step] for step in pool
        ]
        assert {one.simulator for one in rollouts} == {f"snapshot-{step}" for step in pool}
    lines = metrics(run.folder)
    assert [line["pool_size"] for line in lines] == [len(pool) for pool in pools]
    kept = {path.name: adapter_digest(path) for path in (run.folder / "pool").iterdir()}
    assert kept == {"step-0004": hashes[4], "step-0006": hashes[6]}
    assert [one.simulator.sha256 for one in run.manifest.checkpoints[1:4]] == [*hashes.values()][1:]

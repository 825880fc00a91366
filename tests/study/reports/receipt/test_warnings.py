"""Each warning is planted in two seeds of one run, which alone raise none."""

import json

import pytest

from tests.support.receipt_runs import (
    CHOOSER,
    COLLAPSED_AT_16,
    HELD_OUT,
    POLICY,
    REMOVED,
    SELECTION,
    TRAINING,
    edit,
    planted,
    receipt_of,
    stored,
    warned,
)


@pytest.fixture
def pair(tmp_path):
    def warnings(*, both=None, second=None, like=("single", "single")):
        return warned(
            receipt_of(
                planted(tmp_path / "a", both, like=like[0]),
                planted(
                    tmp_path / "b",
                    {"recipe.seed": 1, **(both or {}), **(second or {})},
                    like=like[1],
                ),
            )
        )

    return warnings


def hosted(place, model, url):
    return {f"{place}.weights": None, f"{place}.endpoint": {"url": url, "model": model}}


def test_two_seeds_with_an_unseen_family_raise_no_warning(pair):
    assert pair() == {}


@pytest.mark.parametrize(
    ("changes", "did"),
    [
        ({f"{HELD_OUT}.family": "SmolLM2"}, "trained and chose the checkpoint of “a” and “b”"),
        ({f"{TRAINING}.family": "gpt2"}, "“gpt2” trained “a” and “b”, and is also held out"),
        ({f"{SELECTION}.family": "gpt2"}, "“gpt2” chose the checkpoint of “a” and “b”, and is"),
        # Another adapter on the training simulator's base, under another family's name.
        ({f"{HELD_OUT}.weights.base": POLICY}, "“smollm2” trained “a”"),
    ],
)
def test_a_family_that_trained_or_chose_and_then_tested(pair, changes, did):
    found = pair(both=changes)

    assert list(found) == ["family_overlap"]
    assert did in found["family_overlap"]["message"]


@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        (
            {f"{HELD_OUT}.weights": {"base": CHOOSER, "revision": "later"}},
            "selected_on_reported",
        ),
        (
            hosted(SELECTION, "m", "http://127.0.0.1:9/v1")
            | hosted(HELD_OUT, "M", "http://127.0.0.1:8/v1"),
            "selected_on_reported",
        ),
        (
            hosted(TRAINING, "m", "http://127.0.0.1:9/v1")
            | hosted(HELD_OUT, "m", "http://127.0.0.1:8/v1"),
            "trained_on_reported",
        ),
    ],
)
def test_a_held_out_simulator_that_the_run_had_met(pair, changes, kind):
    found = pair(both=changes)

    assert set(found) == {"family_overlap", kind}
    assert found[kind]["runs"] == ["a", "b"]


def test_an_ensembles_member_is_seen_though_it_is_not_on_the_panel(pair):
    found = pair(second={"trained_against.1.family": "gpt2"}, like=("single", "ensemble"))

    assert found["family_overlap"]["runs"] == ["b"]


def test_an_ensembles_member_cannot_be_reported_as_held_out(tmp_path):
    run = planted(tmp_path / "a", like="ensemble")
    member = stored(run)["trained_against"][1]
    edit(run / "manifest.json", {f"{HELD_OUT}.weights": member["weights"]})

    assert "trained_on_reported" in warned(receipt_of(run))


def test_a_frozen_simulator_that_a_co_trained_run_never_met_is_no_overlap(tmp_path):
    run = planted(tmp_path / "a", {"panel.simulators.0.family": "gpt2"}, like="co-training")

    assert "family_overlap" not in warned(receipt_of(run))


@pytest.mark.parametrize(
    ("changes", "checkpoints"),
    [
        (COLLAPSED_AT_16, [16]),
        # Step 16 has recovered, and still comes after a collapse.
        ({"checkpoints.1.selection_reward": 0.1}, [8, 16]),
    ],
)
def test_a_reported_checkpoint_at_or_after_a_collapse(tmp_path, changes, checkpoints):
    found = warned(receipt_of(planted(tmp_path / "a", changes, like="verbalized")))["collapse"]

    assert (found["step"], found["checkpoints"]) == (checkpoints[0], checkpoints)
    assert ("the selected one (step 8)" in found["message"]) == (8 in checkpoints)


def test_no_held_out_simulator(pair):
    assert list(pair(both={f"{HELD_OUT}.use": "selection"})) == ["no_held_out"]


@pytest.mark.parametrize(
    ("changes", "keys"),
    [
        (
            {"recipe.update.learning_rate": 0.1, "recipe.rollouts.exchanges": None},
            ["rollouts.exchanges", "update.learning_rate"],
        ),
        ({"recipe.warm_start.lora.rank": 64}, ["warm_start.lora.rank"]),
        ({"recipe.update.kl": REMOVED}, ["update.kl"]),
        ({"recipe.update.added_later": 1}, ["update.added_later"]),
        ({"reward": "sampled"}, ["reward"]),
        ({"checkpoints.0.weights.sha256": "0" * 64}, ["warm_start_sha256"]),
        ({f"{SELECTION}.weights.base": "other/model"}, ["selection_simulators"]),
        (hosted(TRAINING, "m", "http://127.0.0.1:9/v1"), ["frozen_simulator"]),
        ({"recipe.vllm": {"url": "http://127.0.0.1:9"}}, ["sampler"]),
    ],
)
def test_unequal_settings_are_named(pair, changes, keys):
    found = pair(second=changes)["unequal_settings"]

    assert found["keys"] == keys
    assert all(key in found["message"] for key in keys)


@pytest.mark.parametrize(
    "changes",
    [
        {"condition": "verbalized", "recipe.verbalized.candidates": 3},
        {"condition": "population", "recipe.population": {"size": 5}},
        {"recipe.update.micro_batch_tokens": 9000, "recipe.update.recompute": True},
        {"recipe.diagnostics.scenarios": 0, "recipe.selection.watch_held_out": False},
        {"recipe.ensemble": [], "recipe.persona.personas": [], "recipe.co_training.kl": 1},
        {"compute.processes": 8, "compute.seconds": 200},
        {"condition": "base", "recipe.update.learning_rate": 0.1, "compute.rollout_tokens": 1},
    ],
)
def test_what_defines_a_condition_or_changes_no_gradient_is_not_unequal(pair, changes):
    assert not {"unequal_settings", "unequal_compute"} & set(pair(second=changes))


def test_a_server_that_has_moved_is_the_same_setting(pair):
    def at(url):
        servers = hosted(TRAINING, "m", url) | hosted(SELECTION, "n", url)
        return servers | {"recipe.vllm": {"url": url, "timeout_seconds": len(url)}}

    found = pair(both=at("http://127.0.0.1:9/v1"), second=at("http://localhost:80/v1"))

    assert "unequal_settings" not in found


@pytest.mark.parametrize(
    ("like", "changes", "keys"),
    [
        (("co-training", "population"), {"recipe.co_training.kl": 1}, ["co_training.kl"]),
        (("co-training", "population"), {"simulator_reward": "curriculum"}, ["co_training.reward"]),
        (("co-training", "population"), {"recipe.co_training.reward": "adversarial"}, None),
        (("co-training", "population"), {"recipe.population.size": 9}, None),
        (("ensemble", "ensemble"), {"trained_against.1.weights.sha256": "0" * 64}, ["ensemble"]),
        (("single", "ensemble"), {}, None),
        (("single", "base"), {}, None),
        (("single", "base"), {"recipe.model.base": "other/huge"}, ["model.base"]),
    ],
)
def test_a_table_binds_just_the_conditions_that_read_it(pair, like, changes, keys):
    assert pair(second=changes, like=like).get("unequal_settings", {}).get("keys") == keys


def test_two_runs_of_one_condition_must_share_its_own_settings(pair):
    found = pair(both={"condition": "verbalized"}, second={"recipe.verbalized.draw": "random"})

    assert found["unequal_settings"]["keys"] == ["verbalized.draw"]


@pytest.mark.parametrize("measure", ["rollout_tokens", "trained_tokens", "seconds"])
def test_compute_over_the_threshold(pair, measure):
    found = pair(both={f"compute.{measure}": 1000}, second={f"compute.{measure}": 1260})

    assert list(found) == ["unequal_compute"]
    assert found["unequal_compute"]["keys"] == [measure]
    assert "“b” had 1.26 times" in found["unequal_compute"]["message"]
    assert "The threshold is 1.25" in found["unequal_compute"]["message"]


def test_compute_at_the_threshold_and_time_on_other_hardware_raise_nothing(pair):
    other = {"compute.trained_tokens": 1250, "compute.hardware": "H100", "compute.seconds": 1}

    assert pair(both={"compute.trained_tokens": 1000}, second=other) == {}


@pytest.mark.parametrize("seed", [0, REMOVED])
def test_a_seed_that_is_repeated_or_not_known_is_no_second_seed(pair, seed):
    assert list(pair(second={"recipe.seed": seed, "compute.seconds": 1100})) == ["one_seed"]


def test_the_untrained_base_needs_no_second_seed(tmp_path):
    assert warned(receipt_of(planted(tmp_path / "a", like="base"))) == {}


def test_an_unfinished_run_is_no_second_seed_and_its_compute_is_not_compared(pair):
    found = pair(second={"selected_step": None, "compute.rollout_tokens": 10})

    assert set(found) == {"unfinished_run", "one_seed"}
    assert found["unfinished_run"]["runs"] == ["b"]


def test_different_panels(pair):
    assert list(pair(second={"panel.simulator_decoding.temperature": 1.5})) == ["different_panels"]


def test_scores_of_other_weights_are_missing_scores(pair):
    assert list(pair(second={"checkpoints.2.weights.sha256": "0" * 64})) == ["missing_scores"]


def test_scores_that_only_the_held_out_simulator_lacks(tmp_path):
    path = next(planted(tmp_path / "a").rglob("panel.json"))
    scores = json.loads(path.read_text())["scores"]
    edit(path, {"scores": [one for one in scores if one["use"] != "held-out"]})

    assert "missing_scores" in warned(receipt_of(tmp_path / "a"))


def test_metrics_that_stop_short(tmp_path):
    metrics = planted(tmp_path / "a") / "metrics.jsonl"
    metrics.write_text("".join(metrics.read_text().splitlines(keepends=True)[:-1]))

    assert "missing_metrics" in warned(receipt_of(metrics.parent))

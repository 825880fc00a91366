import json

import pytest
from bs4 import BeautifulSoup

from study.dialogue.fingerprint import describe
from study.files import digest
from study.reports.receipt import make_receipt
from study.tasks import TASKS
from study.tasks.persuasion import USER_PROMPT
from study.tasks.service.prompts import CUSTOMER_PROMPT
from tests.study.reports.receipt.planting import (
    HELD_OUT,
    REMOVED,
    SELECTION,
    edit,
    planted,
    receipt_of,
    records,
    shipped,
)

DEMO = ("demo/base", "demo/single", "demo/verbalized", "demo/co-training")


@pytest.fixture(scope="module")
def demo():
    return receipt_of(*DEMO)


def by(key, entries):
    return {one[key]: one for one in entries}


def files_of(*runs):
    files = make_receipt(records(*runs), None, masked=False).files
    return json.loads(files["receipt.json"]), files["receipt.html"]


def test_each_way_of_playing_the_user_is_a_simulator_of_its_own(demo):
    simulators, uses = by("id", demo["simulators"]), by("run", demo["uses"]["runs"])
    single, verbalized, rival = (
        simulators[uses[run]["training"][0]] for run in ("single", "verbalized", "co-training")
    )

    assert single["prompt"] == USER_PROMPT.format(persona="{brief}")
    assert "List 5 different replies" in verbalized["prompt"]
    assert [one["update_schedule"] for one in (single, verbalized, rival)] == [
        "frozen",
        "frozen",
        "co-trained at every step",
    ]
    assert rival["snapshot"]["at_the_start"] == single["snapshot"]
    assert {one["stage"]: one["settings"]["max_tokens"] for one in single["decoding"]} == {
        "training": 24,
        "panel": 40,
    }
    # The panel meets the frozen user, and never the co-trained one.
    assert uses["co-training"]["panel"] == ["warm-start", "smollm2-360m", "gpt2-p4g"]
    assert (uses["base"]["training"], uses["base"]["selection"]) == ([], [])
    assert {tuple(one["uses"]) for one in demo["uses"]["family_overlaps"]} == {
        ("training", "selection")
    }


def test_results_are_the_panels_own_at_both_checkpoints(demo):
    results = by("run", demo["results"]["runs"])["co-training"]
    stored = shipped("co-training", "panel/panel.json")["scores"]

    assert (results["selected"]["step"], results["final"]["step"]) == (8, 16)
    for score in stored:
        at, was = (
            results["selected" if score["selected"] else "final"],
            score["outcomes"]["donation"],
        )
        given = [by("simulator", at["simulators"])[score["simulator"]]["outcomes"]["donation"]]
        given += [at["held_out"]["donation"]] * (score["use"] == "held-out")
        for one in given:
            assert (one["mean"], one["interval"]) == (was["mean"], [was["ci_low"], was["ci_high"]])


def test_training_and_diversity_come_from_the_manifest_and_the_metrics(demo):
    runs, rival = (
        by("run", demo["training"]["runs"]),
        by("run", demo["diversity"]["runs"])["co-training"],
    )

    assert runs["single"]["exchanges"] == {"in_training": 2, "in_the_task": 5, "shortened": True}
    assert runs["single"]["compute"] == shipped("single")["compute"]
    assert (runs["single"]["reward"], runs["single"]["simulator_reward"]) == ("expected", None)
    assert runs["co-training"]["simulator_reward"] == "1 − the policy's reward"
    assert [run for run, one in runs.items() if "verbalized" in one["hyperparameters"]] == [
        "verbalized"
    ]
    assert "update" not in runs["base"]["hyperparameters"]
    assert rival["measures"]["entropy"]["last"] == {"step": 16, "value": pytest.approx(1.27958)}
    assert rival["failures"]["episodes"] == 16 * 4 * 4
    assert demo["humans"] is None


def test_a_customer_who_leaves_at_will_has_a_cap_and_a_prompt_without_its_scenario(tmp_path):
    task = {"task": "customer-service", "task_sha256": digest(describe(TASKS["customer-service"]))}

    receipt = receipt_of(planted(tmp_path / "a", task))

    assert receipt["simulators"][0]["prompt"] == CUSTOMER_PROMPT.format(brief="{brief}")
    assert receipt["training"]["runs"][0]["exchanges"]["in_the_task"] == 30


def two_held_out(folder, second):
    planted(folder, {f"{SELECTION}.use": "held-out"})
    first = {"n": 16, "mean": 0.2, "sd": 0.2, "ci_low": 0.1, "ci_high": 0.3, "note": None}
    edit(
        folder / "panel/panel.json",
        {"scores.1.outcomes.donation": first, "scores.2.outcomes.donation": first | second},
    )
    return receipt_of(folder)["results"]["runs"][0]["final"]["held_out"]["donation"]


def test_held_out_simulators_weigh_equally_and_are_not_taken_for_independent(tmp_path):
    mean = two_held_out(tmp_path / "a", {"n": 4, "mean": 0.6, "ci_low": 0.3, "ci_high": 0.9})

    assert mean["mean"] == pytest.approx(0.4)
    assert mean["interval"] == pytest.approx([0.2, 0.6])


def test_the_held_out_mean_claims_no_more_than_its_weakest_part(tmp_path):
    flat = {"ci_low": None, "ci_high": None, "note": "not estimable: no variance"}

    assert two_held_out(tmp_path / "a", flat)["interval"] == {"unknown": flat["note"]}
    assert list(two_held_out(tmp_path / "b", flat | {"n": 0, "mean": None})) == ["unknown"]


def test_names_that_mean_different_things_are_numbered_and_a_repeated_run_counts_once(tmp_path):
    first = planted(tmp_path / "x/run")
    other = planted(tmp_path / "y/run", {f"{HELD_OUT}.weights.sha256": "0" * 64})

    uses = receipt_of(first, other, first)["uses"]["runs"]

    assert [(one["run"], one["selection"], one["held_out"]) for one in uses] == [
        ("run", ["smollm2-360m"], ["gpt2-p4g"]),
        ("run #2", ["smollm2-360m"], ["gpt2-p4g #2"]),
    ]


def test_a_new_condition_and_new_metrics_pass_through_and_nothing_is_guessed(tmp_path):
    run = planted(tmp_path / "a", {"condition": "population", "recipe.population": {"size": 5}})
    lines = [
        {"step": 1, "reward": 0.5, "pool_size": 1, "split": {"agent": 0.5}},
        {"step": 2, "pool_size": 2},
    ]
    (run / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))

    receipt, page = files_of(run)

    [training], [diversity] = receipt["training"]["runs"], receipt["diversity"]["runs"]
    user = by("id", receipt["simulators"])["warm-start (population)"]
    assert training["hyperparameters"]["population"] == {"size": 5}
    assert diversity["steps"] == lines
    assert diversity["measures"]["pool_size"]["last"] == {"step": 2, "value": 2}
    for value in (
        training["pool_rule"],
        training["simulator_reward"],
        user["update_schedule"],
        user["prompt"],
        diversity["measures"]["entropy"],
        diversity["failures"],
    ):
        assert list(value) == ["unknown"]
    assert "pool_size" in page
    assert "only steps 1 to 1" in page


def test_a_run_with_next_to_no_records_still_has_a_receipt(tmp_path):
    bare = {"recipe": {}, "task_sha256": "0" * 64, "compute.trained_tokens": REMOVED}
    run = planted(tmp_path / "a", bare, like="verbalized")
    (run / "metrics.jsonl").unlink()
    (run / "panel/panel.json").unlink()

    receipt, page = files_of(run, planted(tmp_path / "b", {"selected_step": None}))

    training, (results, unfinished) = receipt["training"]["runs"][0], receipt["results"]["runs"]
    for value in (
        receipt["simulators"][0]["prompt"],
        training["seed"],
        training["exchanges"]["in_the_task"],
        training["compute"]["trained_tokens"],
        results["final"]["held_out"],
        unfinished["selected"],
        unfinished["final"],
    ):
        assert list(value) == ["unknown"]
    assert "b has no scores: the run has not finished." in page


def test_scores_of_a_simulator_that_the_manifest_lacks_are_kept_without_a_model(tmp_path):
    run = planted(tmp_path / "a")
    edit(run / "panel/panel.json", {"scores.2.simulator": "stranger"})

    receipt, _ = files_of(run)

    assert list(by("id", receipt["simulators"])["stranger"]["model"]) == ["unknown"]
    assert list(receipt["results"]["runs"][0]["final"]["held_out"]) == ["unknown"]


def test_no_path_address_or_name_of_a_key_is_published_and_names_stay_text(tmp_path):
    endpoint = {
        "url": "http://127.0.0.1:9/secret",
        "model": "/srv/secret/llama",
        "api_key_env": "SECRET_KEY",
    }
    name = '<img src=x> "$\\x$" {0} 模型'
    run = planted(
        tmp_path / "secret" / name,
        {
            f"{HELD_OUT}.weights": None,
            f"{HELD_OUT}.endpoint": endpoint,
            f"{SELECTION}.weights.base": "C:\\Users\\secret\\qwen",
            "checkpoints.0.weights.base": "/home/secret/base/",
            "recipe.model.base": "~/secret/base",
            "recipe.update.log_to": endpoint["url"],
            "recipe.judges": [{"endpoint": endpoint, "weights": {"adapter": "secret/a"}}],
        },
    )

    receipt, page = files_of(run, "demo/single")

    assert "secret" not in (json.dumps(receipt) + page).lower()
    assert by("id", receipt["simulators"])["gpt2-p4g"]["model"] == "…/llama"
    soup = BeautifulSoup(page, "html.parser")
    assert soup.h2.text == "Warnings"
    assert name in soup.li.find_next("table").text
    assert [one["src"][:18] for one in soup("img")] == ["data:image/svg+xml"]

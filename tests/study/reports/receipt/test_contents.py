import json

import pytest
from bs4 import BeautifulSoup

from study.common.files import digest
from study.dialogue.fingerprint import describe
from study.reports.receipt import make_receipt
from study.runs.manifest import runs_in
from study.tasks import TASKS
from study.tasks.customer_service import CUSTOMER_PROMPT
from study.tasks.persuasion import USER_PROMPT
from tests.support.brief_recipes import WITH_A_SIMULATOR
from tests.support.receipt_runs import (
    HELD_OUT,
    REMOVED,
    SELECTION,
    TRAINING,
    bare,
    edit,
    planted,
    receipt_of,
    records,
    stored,
)


@pytest.fixture(scope="module")
def seven(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return {name: planted(folder / name, like=name) for name in WITH_A_SIMULATOR}


@pytest.fixture(scope="module")
def demo(seven):
    return receipt_of(*seven.values())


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


def test_results_are_the_panels_own_at_both_checkpoints(demo, seven):
    results = by("run", demo["results"]["runs"])["co-training"]
    scores = stored(seven["co-training"], "panel/panel.json")["scores"]

    assert (results["selected"]["step"], results["final"]["step"]) == (8, 16)
    for score in scores:
        at, was = (
            results["selected" if score["selected"] else "final"],
            score["outcomes"]["donation"],
        )
        given = [by("simulator", at["simulators"])[score["simulator"]]["outcomes"]["donation"]]
        given += [at["held_out"]["donation"]] * (score["use"] == "held-out")
        for one in given:
            assert (one["mean"], one["interval"]) == (was["mean"], [was["ci_low"], was["ci_high"]])


def test_training_and_diversity_come_from_the_manifest_and_the_metrics(demo, seven):
    runs, rival = (
        by("run", demo["training"]["runs"]),
        by("run", demo["diversity"]["runs"])["co-training"],
    )

    assert runs["single"]["exchanges"] == {"in_training": 2, "in_the_task": 5, "shortened": True}
    assert runs["single"]["compute"] == stored(seven["single"])["compute"]
    assert (runs["single"]["reward"], runs["single"]["simulator_reward"]) == ("expected", None)
    assert runs["co-training"]["simulator_reward"]["rule"] == "1 − the policy's reward"
    assert [run for run, one in runs.items() if "verbalized" in one["hyperparameters"]] == [
        "verbalized"
    ]
    assert "update" not in runs["base"]["hyperparameters"]
    assert rival["measures"]["entropy"]["last"] == {"step": 16, "value": pytest.approx(0.4)}
    assert rival["failures"]["episodes"] == 16 * 16
    assert [one["diagnostics"]["distinct_2"] for one in rival["checkpoints"]] == pytest.approx(
        [0.9, 0.5, 0.1]
    )
    assert demo["humans"] is None


def test_personas_the_ensemble_and_the_pool_are_described(demo, seven):
    simulators, uses = by("id", demo["simulators"]), by("run", demo["uses"]["runs"])
    runs, manifest = by("run", demo["training"]["runs"]), stored(seven["population"])
    persona, pooled = (simulators[f"warm-start ({name})"] for name in ("persona", "population"))

    assert persona["personas"] == ["You are <b>blunt</b>.", "You are shy."]
    assert persona["prompt"].endswith("\n{persona}")
    assert uses["ensemble"]["training"] == ["warm-start", "second"]
    assert "second" not in uses["ensemble"]["panel"]
    assert runs["ensemble"]["rotation"].endswith("in the order warm-start, second")
    assert "every 6 steps; the latest 2 snapshots stay" in runs["population"]["pool_rule"]
    assert pooled["snapshot"]["pool"] == [
        {"step": one["step"], "adapter_sha256": one["weights"]["sha256"]}
        for one in manifest["snapshots"]
    ]
    assert pooled["snapshot"]["at_the_end"] == manifest["checkpoints"][-1]["simulator"]["sha256"]
    assert "co_training" in runs["population"]["hyperparameters"]


def test_the_page_tells_of_every_condition_and_of_the_watching(seven):
    receipt, page = files_of(*seven.values())

    text = BeautifulSoup(page, "html.parser").text
    assert [one["watched"] for one in receipt["uses"]["runs"]] == [[], *[["gpt2-p4g"]] * 6]
    for expected in (
        "You are <b>blunt</b>.",
        "The pool in population: the trained simulator joins",
        "The ensemble in ensemble: each plays one episode in turn",
        "had no part in the rule that selects a checkpoint",
        stored(seven["population"])["snapshots"][1]["weights"]["sha256"][:12],
        "0.900\xa0→\xa00.100",
    ):
        assert expected in text
    assert "not known" not in text.replace("revision not known", "")


def test_a_hosted_simulator_on_a_cluster_with_its_addresses_left_out(tmp_path):
    endpoint = {"url": "http://127.0.0.1:9/secret", "model": "big", "api_key_env": "SECRET_KEY"}
    frozen = {"name": "hosted", "family": "big", "use": "training", "endpoint": endpoint}
    local = {"base": "/secret/second", "adapter": "/secret/adapter"}
    changes = {
        "panel.simulators.0": frozen,
        "recipe.simulator": frozen,
        "recipe.ensemble.0.weights": local,
        "recipe.vllm": {"url": endpoint["url"], "api_key_env": "SECRET_KEY", "later": "secret"},
        "reward": "mixed",
        "compute.processes": 8,
    }
    against = {TRAINING: frozen, "trained_against.1.weights": local}

    receipt, page = files_of(
        planted(tmp_path / "a", changes | against, like="ensemble"),
        planted(tmp_path / "b", changes, like="co-training"),
    )

    assert [one["training"] for one in receipt["uses"]["runs"]] == [
        ["hosted", "second"],
        ["warm-start (co-training)"],
    ]
    assert "secret" not in (json.dumps(receipt) + page).lower()
    assert "8 processes, vLLM" in page
    assert "A mixed reward was expected in some episodes" in page


def test_what_a_run_did_not_record_is_not_known(tmp_path):
    receipt, page = files_of(bare(planted(tmp_path / "a", like="co-training")))

    [uses], [training] = receipt["uses"]["runs"], receipt["training"]["runs"]
    assert uses["training"] == ["warm-start (co-training)"]
    for value in (
        uses["watched"],
        training["simulator_reward"],
        training["sampler"],
        training["compute"]["processes"],
        receipt["simulators"][0]["snapshot"]["at_the_end"],
        receipt["diversity"]["runs"][0]["checkpoints"][-1]["diagnostics"],
    ):
        assert list(value) == ["unknown"]
    assert "in view during training" not in page


def test_every_shipped_run_has_a_receipt_with_all_its_scores(tmp_path):
    receipt, _ = files_of(*runs_in(tmp_path))

    assert all(one["final"]["held_out"]["donation"]["n"] for one in receipt["results"]["runs"])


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
    run = planted(tmp_path / "a", {"condition": "league", "recipe.league": {"size": 5}})
    lines = [
        {"step": 1, "reward": 0.5, "pool_size": 1, "split": {"agent": 0.5}},
        {"step": 2, "pool_size": 2},
    ]
    (run / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))

    receipt, page = files_of(run)

    [training], [diversity] = receipt["training"]["runs"], receipt["diversity"]["runs"]
    user = by("id", receipt["simulators"])["warm-start (league)"]
    assert training["hyperparameters"]["league"] == {"size": 5}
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

    receipt, page = files_of(run, planted(tmp_path / "other"))

    assert "secret" not in (json.dumps(receipt) + page).lower()
    assert by("id", receipt["simulators"])["gpt2-p4g"]["model"] == "…/llama"
    soup = BeautifulSoup(page, "html.parser")
    assert soup.h2.text == "Warnings"
    assert name in soup.li.find_next("table").text
    assert [one["src"][:18] for one in soup("img")] == ["data:image/svg+xml"]

"""An arm or a simulator keeps its weights until someone chooses others for it."""

import json
import re
import shutil

import pytest

from app.storage.tables import Status
from app.studies import lifecycle
from study.simulators.weights import ADAPTER_FILES, adapter_digest
from tests.support.cli import sim2human
from tests.support.console_runs import RUNS, plant
from tests.support.panel import amend, copy_study, create
from tests.support.protocols import protocol_data, write_protocol

PROTOCOL = "/admin/studies/persuasion/protocol"
SCENARIO = {"scenarios.0.was": "", "scenarios.0.name": "rushed", "scenarios.0.brief": "Hurry."}


def retrain(site, name):
    """Leave other weights under the same name."""
    folder = site.settings.runs / name
    manifest = json.loads((folder / "manifest.json").read_text())
    for checkpoint in manifest["checkpoints"]:
        adapter = folder / checkpoint["weights"]["adapter"]
        (adapter / ADAPTER_FILES[0]).write_text(f"{name} again {checkpoint['step']}")
        checkpoint["weights"]["sha256"] = adapter_digest(adapter)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def served(site, study="persuasion"):
    """Return what the stored adapter of each checkpoint and listed simulator says of itself."""
    with site.database.read() as db:
        plan = lifecycle.find(db, study).current.plan
    weights = [one.weights for arm in plan.arms for one in arm.checkpoints]
    weights += [one.weights for one in plan.panel.simulators if one.weights.sha256]
    store = site.settings.model_store.folder
    return [(store / one.name / ADAPTER_FILES[0]).read_text() for one in weights]


@pytest.fixture
def data(site, stand_in):
    runs = {name: str(plant(site, name)) for name in ("one", "two")}
    arms = [
        {"name": arm, "run": runs[run], "endpoint": {"url": stand_in.url, "model": run}}
        for arm, run in (("aardvark", "one"), ("barnacle", "two"))
    ]
    weights = {"base": "other", "adapter": f"{runs['two']}/checkpoints/4"}
    listed = [{"name": "sim", "family": "f", "use": "held-out", "weights": weights}]
    data = protocol_data(name="persuasion", arms=arms, panel={"simulators": listed})
    create(site, data)
    return data


def test_no_edit_swaps_the_weights_or_needs_the_runs_folder(site, data):
    retrain(site, "two")
    shutil.rmtree(site.settings.runs / "one")
    editor = site.researcher("editor")

    for part, boxes in (
        ("scenarios", SCENARIO),
        ("arms", {"arms.1.decoding.temperature": "0.2", "arms.1.name": "renamed"}),
        ("arms", {"arms.1.decoding.temperature": ""}),
        ("panel", {"panel.simulators.0.name": "renamed"}),
    ):
        editor.edit(part, boxes)
        assert "Saved:" in editor.text
        assert "to correct" not in editor.text
    copy_study(editor)

    assert [one.name for one in site.protocol().scenarios] == ["rushed"]
    assert served(site) == served(site, "again") == ["one 8", "two 8", "two 4"]


def test_a_scenario_that_a_deleted_run_was_trained_on_is_still_refused(site):
    manifest = plant(site, "one") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('scenarios": []', 'scenarios": ["rushed"]'))
    arms = [{"name": "aardvark", "run": str(manifest.parent)}, {"name": "b", "run": "demo/base"}]
    site.draft_study(arms=arms)
    shutil.rmtree(manifest.parent)

    (editor := site.researcher("editor")).edit("scenarios", SCENARIO)

    assert "was trained on 'rushed'" in editor.text


def test_a_new_arm_gets_what_the_run_holds_now(site):
    plant(site, "one")
    arms = [{"name": "aardvark", "run": "one"}, {"name": "b", "run": "one", "step": 0}]
    create_in_runs = write_protocol(site.settings.runs, protocol_data(name="persuasion", arms=arms))
    assert sim2human("study", "create", create_in_runs).status == 0
    retrain(site, "one")
    editor = site.researcher("editor")

    editor.get(f"{RUNS}/arm/one")
    editor.fill("#use-as-arm", {"arm": "new"})

    assert served(site) == ["one 8", "one 0", "one again 8"]


def test_an_arm_that_is_removed_and_chosen_again_gets_the_new_weights(site):
    arms = [{"name": name, "run": name} for name in ("aardvark", "b", "c")]
    for arm in arms:
        plant(site, arm["run"])
    path = write_protocol(site.settings.runs, protocol_data(name="persuasion", arms=arms))
    assert sim2human("study", "create", path).status == 0
    retrain(site, "aardvark")
    retrain(site, "b")
    editor = site.researcher("editor")
    editor.get(f"{PROTOCOL}/arms")
    editor.fill("#section", {"do": "remove:0"})
    editor.fill("#section")
    # It was the control, so the edit is not in force, and the plan still has its old weights.
    assert "to correct" in editor.text

    editor.get(f"{RUNS}/arm/aardvark")
    editor.fill("#use-as-arm")

    assert served(site) == ["b 8", "c 8", "aardvark again 8"]


def test_the_console_shows_what_was_retrained_and_takes_what_is_ticked(site, data):
    editor = site.researcher("editor")
    editor.get(PROTOCOL)
    assert not editor.page.select("#retrained")
    retrain(site, "one")
    retrain(site, "two")

    editor.get(PROTOCOL)
    ticks = [one["value"] for one in editor.page.select("#retrained [type=checkbox]")]
    assert len(ticks) == 3
    editor.fill("#retrained form", {"new": ticks[1:]})

    assert served(site) == ["one 8", "two again 8", "two again 4"]
    assert re.findall(r"(?:arm|simulator) '(\w+)'", editor.page.select_one("#retrained").text) == [
        "aardvark"
    ]


def test_an_amendment_keeps_the_weights_until_its_file_names_the_new_ones(site, data):
    site.move(Status.REGISTERED)
    retrain(site, "two")
    data["scenarios"] = [{"name": "rushed", "brief": "Hurry."}]

    told = amend(site, data)
    assert (told.status, served(site)) == (0, ["one 8", "two 8", "two 4"])

    for text in (told.stderr, sim2human("study", "check", "persuasion", "--offline").stderr):
        (pin,) = re.findall(r"@[0-9a-f]{12}", "".join(text.split()))
    data["arms"][1]["run"] += pin
    assert amend(site, data).status == 0
    assert served(site) == ["one 8", "two again 8", "two 4"]

    data["arms"][0]["run"] += pin
    assert "holds other weights" in " ".join(amend(site, data).stderr.split())


def test_replacing_a_draft_from_its_file_reads_the_runs_again_and_says_so(site, data):
    retrain(site, "one")

    told = sim2human("study", "create", write_protocol(site.folder, data), "--replace")

    assert served(site) == ["one again 8", "two 8", "two 4"]
    assert "arms › aardvark › weights: from" in " ".join(told.stdout.split())

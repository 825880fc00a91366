import shutil

import pytest

from app.storage.tables import Status
from app.studies import lifecycle
from study.simulators.weights import adapter_digest, fitted_weights
from tests.support import panel as playing
from tests.support.console_runs import RUNS, plant, training_in
from tests.support.transcripts import a_fit, planted

DELETE = "/admin/studies/persuasion/simulators/dynamic/delete"
LEARNT = "what it learnt from people"


def files_that_hold_it(home):
    files = (one for one in home.rglob("*") if one.is_file() and ".db" not in one.name)
    return [one for one in files if LEARNT.encode() in one.read_bytes()]


def delete(editor):
    editor.get("/admin/account")
    return editor.post(DELETE, csrf=editor.boxes("main form")["csrf"])


@pytest.fixture
def original(site, home):
    site.open_study()
    site.move(Status.CLOSED)
    planted(folder := home / "simulators/persuasion.dynamic", a_fit())
    (folder / "adapter_model.safetensors").write_text(LEARNT)
    return folder


def run_against(site, original, name, *others):
    """A run that has copied the simulator, and has trained that copy further."""
    weights = {"base": "maker/small", "adapter": "simulators/1", "sha256": adapter_digest(original)}
    member = {"name": "ours", "family": "fake", "use": "held-out", "weights": weights}
    run = plant(site, name, simulators=[member, *others])
    for place in ("simulators/1", "checkpoints/4/simulator", "pool/step-0004"):
        shutil.copytree(original, run / place)
    (run / "pool/step-0004/adapter_model.safetensors").write_text(f"{LEARNT}, and more")
    (run / "resume.pt").write_text(LEARNT)
    return run


def test_every_copy_goes_and_other_simulators_stay(site, home, original):
    run = run_against(site, original, "lab/trial")
    planted(other := run / "simulators/2", a_fit(dialogues=99))
    site.settings.model_store.add(kept := fitted_weights(other, {}))
    weights = {"base": "maker/small", "adapter": str(original)}
    member = {"name": "ours", "family": "f", "use": "held-out", "weights": weights}
    panel = {"simulators": [member | {"steer": {"mood": "negative"}}]}
    playing.create(site, playing.two_arms(site.model_url, name="next", panel=panel))
    editor = site.researcher("editor")
    with training_in(run):
        delete(editor)
        assert "Stop that run first" in editor.text
    assert len(files_that_hold_it(home)) == 6

    editor.get(DELETE)
    assert "Runs that hold it: lab/trial" in editor.text
    assert "on their panel: next" in editor.text
    editor.fill("#deletion form")

    assert files_that_hold_it(home) == []
    assert site.settings.model_store.get(kept.name).sha256 == adapter_digest(other)
    assert ("editor", "deleted a simulator of its panel", "persuasion.dynamic") in site.log()
    editor.get("/admin/studies/next/panel")
    editor.fill("#offer form")
    assert "take it off the panel" in editor.text


@pytest.mark.parametrize("others", [[], ["hosted"]])
def test_a_run_that_has_lost_its_copy_can_still_be_an_arm(site, home, original, others):
    run_against(site, original, "trial", *(playing.simulator(site.model_url, o) for o in others))
    delete(editor := site.researcher("editor"))

    editor.get(f"{RUNS}/arm/trial")
    editor.fill("#use-as-arm", {"into": "new", "name": "later"})

    assert files_that_hold_it(home) == []
    with site.database.read() as db:
        panel = lifecycle.find(db, "later").current.plan.panel
    assert [one.name for one in (panel.simulators if panel else ())] == others


@pytest.mark.parametrize(
    "log", ['{"losses": []}', '{"hardware": "An abacus", "gpu_warning": null}']
)
def test_its_page_names_the_hardware_if_that_was_recorded(site, original, log):
    (original / "training.json").write_text(log)

    (editor := site.researcher("editor")).get(DELETE.removesuffix("/delete"))

    assert "Fitted to" in editor.text
    assert ("Fitted on An abacus." in editor.text) == ("hardware" in log)

import shutil

from app.storage.tables import Status
from tests.support.console_runs import RUNS, plant
from tests.support.protocols import ARMS


def use(researcher, run, **changes):
    researcher.get(f"{RUNS}/arm/{run}")
    return researcher.fill("#use-as-arm", changes)


def arms(site, study="persuasion"):
    return [(arm.name, arm.run, arm.step) for arm in site.protocol(study).arms]


def test_a_checkpoint_joins_a_draft_and_its_weights_are_copied(site):
    plant(site, "lab/bad", collapsing=True)
    site.draft_study()
    editor = site.researcher("editor")
    editor.get(f"{RUNS}/arm/lab/bad")
    assert editor.boxes("#use-as-arm")["step"] == "4"

    use(editor, "lab/bad")
    use(editor, "lab/bad", step="8", arm="late")

    assert "Saved: arms" in editor.text
    assert arms(site)[len(ARMS) :] == [("lab/bad", "lab/bad", None), ("late", "lab/bad", 8)]
    stored = site.settings.model_store.folder.glob("*/adapter_config.json")
    assert {"bad 4", "bad 8"} <= {path.read_bytes().decode() for path in stored}
    assert site.log()[-1][:2] == ("editor", "edited the draft")


def test_a_new_study_compares_it_with_its_start_or_with_another_run(site):
    plant(site, "good")
    plant(site, "halted", done=5)
    editor = site.researcher("editor")

    use(editor, "halted", name="first")
    use(editor, "good", into="new", name="second", control="demo/single")

    assert arms(site, "first") == [("control", "halted", 0), ("halted", "halted", 4)]
    assert arms(site, "second") == [("control", "demo/single", None), ("good", "good", None)]
    assert {one.control for one in site.protocol("second").contrasts} == {"control"}
    assert editor.get("/admin/studies/first").status_code == 200
    plant(site, "service", task="customer-service")
    use(editor, "service", name="third")
    assert site.protocol("third").task == "customer-service"


def test_a_refusal_names_its_cause_and_changes_no_study(site):
    folder = plant(site, "good")
    plant(site, "service", task="customer-service")
    shutil.rmtree(folder / "checkpoints/8")
    site.draft_study()
    site.draft_study(name="locked")
    site.move(Status.REGISTERED, "locked")
    editor = site.researcher("editor")
    editor.get(f"{RUNS}/arm/good")
    assert [one["value"] for one in editor.page.select("#f-step option")] == ["0", "4"]
    assert [one["value"] for one in editor.page.select("#f-draft option")] == ["persuasion"]
    assert "selected checkpoint, step 8, are missing" in editor.text
    before = site.log()

    def refusal(run="good", **changes):
        assert use(editor, run, **changes).status_code == 422
        return editor.page.select_one(".error-summary").text

    assert "Choose one of the checkpoints" in refusal(step="8")
    assert "Give the arm a name" in refusal(arm=" ")
    assert "used twice" in refusal(arm=ARMS[0])
    assert "not a draft" in refusal(draft="locked")
    assert "was trained for customer-service" in refusal(
        "service", into="draft", draft="persuasion"
    )
    assert "Another study has that name" in refusal(into="new", name="locked")
    assert "Choose another control" in refusal(into="new", name="new", step="0")
    assert "used twice" in refusal(into="new", name="new", arm="Control")
    (folder / "checkpoints/4/adapter_config.json").write_text("tampered")
    assert "has changed since it was recorded" in refusal(arm="mine")
    assert editor.boxes("#use-as-arm")["arm"] == "mine"
    assert site.log() == before

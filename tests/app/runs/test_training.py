import json
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from app.jobs import processes
from app.jobs.background import Job, jobs_folder
from app.runs import recipes
from study.runs.manifest import open_run
from tests.support.console_runs import RUNS, plant, states, training_in
from tests.support.model_stand_in import Stall
from tests.support.needs import require
from tests.support.site import wait_until

GROUP_OF_ONE = 'extends = "toy/single"\nrollouts.group_size = 1'
RECIPE = """extends = "toy/single"
update.steps = 3
rollouts = {{ scenarios = 1, group_size = 2 }}
selection = {{ every = 2, episodes = 2 }}
diagnostics = {{ scenarios = 0, replies = 0 }}
check.episodes = 0
panel.episodes = 2

[simulator]
name = "hosted"
family = "fake"
endpoint = {{ url = "{url}", model = "user" }}
"""


@pytest.fixture(autouse=True)
def no_trainer_is_left(home):
    require(processes.can_run_models(), "the train extra")
    yield
    for folder in (home / "training").glob("*/"):
        Job(folder).stop_request.touch()


def start(researcher, name="trial", **fields):
    researcher.get(f"{RUNS}/new")
    return researcher.fill("#new-run", {"name": name, **fields})


def press(researcher, action, name="trial"):
    researcher.get("/admin/account")
    return researcher.post(f"{RUNS}/{action}/{name}", csrf=researcher.boxes("main form")["csrf"])


def wait_for(researcher, words):
    def shown():
        researcher.get(f"{RUNS}/view/trial")
        assert "failed" in words or "failed" not in researcher.page.select_one("#state").text
        return words in researcher.text

    wait_until(shown, seconds=240, every=0.25)


def test_a_run_is_started_followed_stopped_resumed_and_used_as_an_arm(
    home_with_toy, site, stand_in, monkeypatch
):
    metrics, answer = site.settings.runs / "trial/metrics.jsonl", stand_in.take

    def silent_after_two_steps(request):
        return (
            Stall()
            if metrics.exists() and metrics.read_text().count("\n") == 2
            else answer(request)
        )

    monkeypatch.setattr(stand_in, "take", silent_after_two_steps)
    editors = [site.researcher("editor") for _ in range(2)]
    fields = {"start": "text", "text": RECIPE.format(url=stand_in.url), "seed": "5"}

    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda one: start(one, **fields).status_code, editors))

    assert sorted(answers) == [200, 422]
    assert "already named trial" in editors[answers.index(422)].text
    editor = editors[0]
    assert start(editor, "second").status_code == 422
    assert "trains 1 at a time, and is busy with trial" in editor.text
    site.restart()
    wait_for(editor, "training Step 2 of 3")
    two_steps = metrics.read_text()

    editor.fill("#controls form")
    wait_for(editor, "stopped Step 2 of 3")
    monkeypatch.setattr(stand_in, "take", answer)
    editor.fill("#controls form")
    press(editor, "resume")
    wait_for(editor, "was selected")

    assert metrics.read_text().startswith(two_steps)
    assert open_run(metrics.parent).manifest.recipe["seed"] == 5
    assert editor.table("#scores-1-1")[0][-1] == "hosted training, fake"
    assert not editor.page.select("[hx-get]")
    editor.get(f"{RUNS}/episodes/trial")
    assert "Simulated user Even a small gift" in editor.text
    editor.get(f"{RUNS}/arm/trial")
    editor.fill("#use-as-arm", {"name": "mine", "step": "2"})
    assert [arm.run for arm in site.protocol("mine").arms] == ["trial", "trial"]
    assert [(action, detail) for _, action, detail in site.log() if "a run" in action] == [
        ("started a run", "trial, from a pasted recipe"),
        ("stopped a run", "trial"),
        ("resumed a run", "trial"),
    ]


def test_a_bad_form_is_refused_with_its_cause_and_the_text_kept(site, tmp_path):
    (secret := tmp_path / "secret.toml").write_text('seed = "hunter2"')
    (site.settings.runs / "notes").mkdir(parents=True)
    editor = site.researcher("editor")
    lost = 'simulator = { name = "x", family = "x", weights = { base = "toy", adapter = "lost" } }'
    texts = {
        " ": "Paste a recipe",
        "seed = ": "The recipe is not valid TOML",
        f'extends = "{secret}"': "is not a built-in recipe",
        GROUP_OF_ONE: "The recipe needs correcting:\n  rollouts.group_size",
        f'extends = "toy/single"\n{lost}': f"{site.settings.runs}/lost/adapter_config.json is",
    }

    for text, cause in texts.items():
        start(editor, start="text", text=text)
        assert cause in editor.errors["text"]
        assert editor.page.textarea.text.strip() == text.strip()
    for name in ("", "../escape", "/tmp/x", ".hidden", "-x", "a" * 61, "notes"):
        start(editor, name, seed="1.5")
        assert list(editor.errors) == ["name", "seed"], name

    assert "hunter2" not in editor.received
    assert all(name.startswith("demo/") for name in states(editor))


def test_a_failure_gives_its_cause_and_a_kill_is_not_taken_for_a_stop(site, monkeypatch):
    # Past the check, this is the quickest way for a real trainer to fail.
    monkeypatch.setattr(recipes, "checked", lambda _: GROUP_OF_ONE)
    editor = site.researcher("editor")

    start(editor)
    wait_for(editor, "failed No step has been trained.")

    assert "rollouts.group_size: Input should be greater than or equal to 2" in editor.text
    editor.get(f"{RUNS}/recipe/trial")
    assert "Error:" in editor.page.select_one("#log").text
    reader = site.researcher("read-only")
    reader.get(f"{RUNS}/recipe/trial")
    assert not reader.page.select("#log")
    job = Job.of("trial", jobs_folder())
    job.recipe.write_text('extends = "toy/single"')
    press(editor, "resume")
    [trainer] = [one for one in psutil.Process().children() if str(job.folder) in one.cmdline()]
    trainer.kill()
    wait_for(editor, "failed No step has been trained. Its process ended without a message")
    press(editor, "discard")
    assert "trial" not in states(editor)


def test_a_run_that_is_not_the_consoles_is_left_alone(site):
    folder, editor = plant(site, "elsewhere", done=4), site.researcher("editor")
    plant(site, "halted", done=4)
    plant(site, "good")

    with training_in(folder):
        assert press(editor, "stop", "elsewhere").status_code == 409
        assert "Stop it where it began" in editor.text
        press(editor, "resume", "elsewhere")
        press(editor, "resume", "halted")
        assert "is busy with elsewhere" in editor.text
    for action, name in [("resume", "good"), ("resume", "demo/single"), ("discard", "halted")]:
        assert press(editor, action, name).status_code == 409

    assert json.loads((folder / "manifest.json").read_text())["selected_step"] is None
    assert list(jobs_folder().glob("*/")) == []


def test_the_form_warns_of_an_open_study_with_local_models(site, monkeypatch):
    monkeypatch.setattr(site.local, "url", lambda *_: site.model_url)
    editor = site.researcher("editor")
    site.open_study(name="hosted")
    editor.get(f"{RUNS}/new")
    assert not editor.page.select("#slows")

    arms = [{"name": name, "run": "demo/base"} for name in ("aardvark", "barnacle")]
    site.open_study(name="local", arms=arms)

    editor.get(f"{RUNS}/new")
    assert "and local is open with them" in editor.page.select_one("#slows").text


def test_without_the_train_extra_runs_are_shown_and_none_starts(site, monkeypatch):
    monkeypatch.setattr(processes, "find_spec", lambda _: None)
    plant(site, "halted", done=4)
    editor = site.researcher("editor")

    assert states(editor)["halted"] == "stopped"
    assert "No run can start here. Training needs the `train` extra" in editor.text
    editor.get(f"{RUNS}/new")
    assert "needs the `train` extra" in editor.text
    for refused in (press(editor, "resume", "halted"), editor.submit("#controls form")):
        assert "needs the `train` extra" in refused.text
    assert list(jobs_folder().glob("*/")) == []

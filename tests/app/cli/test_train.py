import pytest

from study.runs.manifest import open_run
from tests.support.cli import sim2human

PANEL = """
[[panel.simulators]]
name = "held-out"
family = "toy"
use = "held-out"
weights = { base = "toy" }

[[panel.simulators]]
name = "selection"
family = "other"
use = "selection"
"""


@pytest.fixture
def work(tmp_path, monkeypatch, home_with_toy):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_trains_a_recipe_file_and_prints_its_scores(work):
    (work / "trial.toml").write_text(
        'extends = "toy/single"\nupdate.steps = 1\npanel.episodes = 2\nselection.episodes = 2'
    )

    result = sim2human("train", "trial.toml", "--out", "runs/trial")

    assert result.status == 0, result.stderr
    assert open_run(work / "runs/trial").selected_step == 1
    assert "Training: reward" in result.stderr
    assert f"PU: {open_run(work / 'runs/trial').manifest.compute.hardware}\n" in result.stderr
    for expected in (
        "held-out",
        "Simulated users",
        "does nothing scored 0.0",
        "(training): failed",
        "step 1.",
    ):
        assert expected in result.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("update.step = 3", "trial.toml needs correcting:\n  update.step: unknown key. Did you"),
        ('warm_start.lora.modules = ["q_prj"]', "'q_prj'. Did you mean 'q_proj'?"),
        ('warm_start.lora.modules = ["norm"]', "no linear layer or embedding 'norm'"),
        ('warm_start.corpus = "p4g"', "Run `sim2human data get p4g`"),
        ('model = { base = ".", family = "none" }', "Can't load the model '.'"),
        (PANEL + 'weights = { base = "." }', "Can't load the model '.'"),
        (PANEL + 'weights = { base = "toy", adapter = "lost" }', "adapter_config.json is missing"),
        (
            PANEL + 'endpoint = { url = "http://127.0.0.1:1", model = "m", api_key_env = "UNSET" }',
            "The environment variable UNSET is not set",
        ),
    ],
)
def test_a_recipe_that_cannot_run_creates_nothing(work, text, message):
    (work / "trial.toml").write_text(f'extends = "toy/single"\n{text}')

    result = sim2human("train", "trial.toml", "--out", "runs/trial")

    assert result.status == 1
    assert message in result.stderr
    assert [path.name for path in work.iterdir()] == ["trial.toml"]


def test_a_mistyped_recipe_name_gets_a_suggestion(work):
    result = sim2human("train", "toy/cotraining", "--out", "run")

    assert result.status == 1
    assert "Did you mean 'toy/co-training'?" in result.stderr


@pytest.mark.parametrize("arguments", [["."], [".", "--resume"], ["notes.txt"]])
def test_other_files_are_never_trained_over(work, arguments):
    (work / "notes.txt").write_text("mine")

    result = sim2human("train", "toy/base", "--out", *arguments)

    assert result.status == 1
    assert "is not an empty folder" in result.stderr
    assert [(path.name, path.read_text()) for path in work.iterdir()] == [("notes.txt", "mine")]

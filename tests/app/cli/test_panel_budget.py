from contextlib import nullcontext

from study.runs.spending import read_usage
from study.simulators.scores import read_scores
from tests.support.cli import sim2human

PANEL = """
episodes = 2

[[simulators]]
name = "hosted"
family = "other"
use = "held-out"
endpoint = {{ url = "{url}", model = "user"{prices} }}
"""


def test_scoring_stops_at_its_budget_and_resumes(stand_in, tmp_path, monkeypatch):
    monkeypatch.setattr("app.cli.panel.local_models", lambda *_: nullcontext(stand_in.url))
    monkeypatch.setattr("app.cli.panel.show_comparison", lambda *_, **__: None)
    monkeypatch.setattr("study.runs.panel.EPISODES_AT_ONCE", 1)
    out, file, stand_in.spares_preflight = tmp_path / "scores", tmp_path / "panel.toml", True

    def score(budget, prices=", input_price = 100, output_price = 100"):
        file.write_text(PANEL.format(url=stand_in.url, prices=prices))
        return sim2human("panel", "demo/base", "--out", out, "--panel", file, "--budget", budget)

    assert "A budget needs the prices" in score("5", prices="").stderr
    stopped = score("0.05")
    assert "The whole panel will cost about $" in stopped.stderr
    assert "The budget of $0.05 is spent" in stopped.stderr
    assert not (out / "panel.json").exists()

    assert "In all: " in score("5").stdout
    assert read_scores(out).scores[0].stop_reasons == {"finished": 2}
    # Five turns and a decision in each episode, and none was played twice.
    assert read_usage(out)["hosted"].requests == 12

from bs4 import BeautifulSoup

from tests.support.model_stand_in import OVERFLOW
from tests.support.panel import create, play, two_arms
from tests.support.protocols import ARMS
from tests.support.site import read_csv


def test_episodes_that_outgrow_an_arms_context_are_scored_and_counted(site, stand_in, monkeypatch):
    monkeypatch.setattr("app.simulation.panel.playing.EPISODES_AT_ONCE", 1)
    create(site, two_arms(stand_in.url))
    stand_in.queue(*["Give?", OVERFLOW] * 2, model=f"model-{ARMS[1]}")

    researcher = play(site)

    assert [row[-2:] for row in researcher.table("#scores")[1:]] == [
        ["2 of 2", "0"],
        ["2 of 2 cut short: 2 context limit", "0"],
    ]
    rows = read_csv((export := site.export()) / "panel.csv")
    assert all(row["donation"] for row in rows)
    report = BeautifulSoup((export / "report.html").read_text(), "html.parser")
    line = report.find("th", string="The chat outgrew a model's context").parent
    assert [cell.get_text() for cell in line.select("td")] == ["0 (0%)", "2 (100%)"]

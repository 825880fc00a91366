import pytest
from playwright.sync_api import expect

from study.simulators.weights import read_fit
from tests.support.browser import press, screens, see
from tests.support.closed_study import closed_study

HERE = "/admin/studies/persuasion"


@pytest.mark.usefixtures("home_with_toy")
@pytest.mark.parametrize("screen", screens("phone"))
def test_a_simulator_is_fitted_compared_and_deleted_after_a_withdrawal(
    site, page, inspect, home, monkeypatch
):
    people, folder = closed_study(site, monkeypatch), home / "simulators" / "persuasion.dynamic"
    page.goto(site.sign_in_link("editor"))
    press(page, "Sign in")
    page.goto(HERE)

    press(page, "Simulators")
    expect(page.get_by_label("a-priori")).to_be_disabled()
    inspect("simulators")
    press(page, "Fit a simulator")
    inspect("simulator-fitting")
    page.get_by_text("It is no evidence about the arms that they met").wait_for(timeout=180_000)
    inspect("simulator")
    with page.expect_download() as download:
        press(page, "Download the comparison")

    assert "Words a turn" in download.value.path().read_text()
    assert [one.name for one in read_fit(folder).source.studies] == ["persuasion"]
    page.goto(HERE)
    page.get_by_label("Which model plays the participants").select_option(folder.name)

    assert page.errors == []

    for person in people:
        person.post(f"{person.here}/withdraw")
    press(page, "Rehearse")
    see(page, "holds chats that have been withdrawn")
    page.goto(f"{HERE}/simulators/dynamic")
    see(page, "8 of its chats have been withdrawn")
    press(page, "Delete this simulator")
    inspect("simulator-deleting")
    press(page, "Delete it and its copies")
    see(page, "this study has 0")
    assert not folder.exists()
    assert ("editor", "deleted a simulator", "dynamic") in site.log()

import threading

import pytest

from tests.support.browser import press, screens, see
from tests.support.model_stand_in import Status, Text
from tests.support.panel import create, simulator, two_arms


@pytest.mark.parametrize("screen", screens("phone"))
def test_a_researcher_plays_the_panel_and_its_progress_updates_itself(
    site, stand_in, page, inspect
):
    data, stand_in.spares_preflight = two_arms(stand_in.url), True
    data["panel"]["simulators"] += [simulator(stand_in.url, "another")]
    create(site, data)
    stand_in.queue(slow := Text("Go on.", resume=threading.Event()), Status(401), model="model-sim")
    page.goto(site.sign_in_link())
    press(page, "Sign in")
    page.goto("/admin/studies/persuasion")
    see(page, "0 of 8 episodes are scored")
    inspect("checklist")
    press(page, "Panel")

    press(page, "Play 8 episodes")
    see(page, "6 of 8 scored")
    inspect("panel-playing")
    slow.resume.set()

    see(page, "Play 1 episode")
    inspect("panel")
    press(page, "part of the protocol")
    page.get_by_text("model-sim").click()
    inspect("panel-editor")
    assert page.errors == []

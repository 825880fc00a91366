import pytest
from playwright.sync_api import expect

from tests.support.browser import press, screens, see
from tests.support.console_runs import plant, training_in
from tests.support.receipt_runs import edit, made_up_check


@pytest.mark.parametrize("screen", screens("phone"))
def test_a_researcher_follows_and_compares_runs_and_takes_one_into_a_study(site, page, inspect):
    plant(site, "steady", steps=16)
    collapsed = plant(site, "collapsed", steps=16, collapsing=True)
    check = made_up_check("tutor", "training", competent=0.3, idle=0.28)
    edit(collapsed / "manifest.json", {"checks": [check]})
    page.goto(site.sign_in_link())
    press(page, "Sign in")

    with training_in(plant(site, "busy", steps=16, done=9)):
        press(page, "Runs")
        page.get_by_label("Compare steady").check()
        page.get_by_label("Compare collapsed").check()
        inspect("runs")
    see(page, "stopped")
    expect(page.get_by_label("Compare steady")).to_be_checked()
    press(page, "Compare the ticked runs")
    see(page, "Policies by simulator")
    inspect("runs-compared")
    press(page, "collapsed")
    press(page, "Episodes")
    see(page, "Plea 16.")
    inspect("run-episodes")
    press(page, "Overview")
    press(page, "Use as an arm")
    page.get_by_label("New study's name").fill("trial")
    inspect("run-as-arm")
    press(page, "Add the arm")

    see(page, "Saved: arms")
    assert page.errors == []

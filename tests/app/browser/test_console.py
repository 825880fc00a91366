import pytest
from playwright.sync_api import expect

from study.protocol.load import read_protocol
from tests.support.browser import press, screens, see


def rehearse(page, *, participants):
    page.get_by_label("Canned lines").check()
    page.get_by_label("Participants", exact=True).fill(str(participants))
    page.get_by_role("button", name="Rehearse").click()
    expect(page.get_by_text("simulated participants").first).to_be_visible()


@pytest.mark.parametrize("screen", screens("phone"))
def test_a_newcomer_signs_in_and_rehearses_to_a_results_page(site, page, inspect):
    page.goto("/admin")
    inspect("sign-in")
    page.goto(site.sign_in_link())
    inspect("sign-in-link")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_text("No studies yet")).to_be_visible()
    inspect("studies-empty")
    page.get_by_role("link", name="Set a password").click()
    inspect("account")

    endpoint = {"url": site.model_url, "model": "stand-in"}
    built_in = read_protocol("persuasion")
    site.open_study(
        arms=[{"name": arm.name, "run": arm.run, "endpoint": endpoint} for arm in built_in.arms],
        contrasts=[one.model_dump(exclude_none=True) for one in built_in.contrasts],
    )
    site.person().reach_chat()
    page.goto("/admin/studies/persuasion/results")
    page.get_by_text("Unblind early").click()
    inspect("results-masked")
    page.get_by_role("link", name="Overview").click()
    inspect("study")
    rehearse(page, participants=400)
    inspect("rehearsing")
    page.get_by_role("button", name="Stop this rehearsal").click()
    page.get_by_role("link", name="persuasion", exact=True).click()
    rehearse(page, participants=8)

    expect(page.get_by_text("8 simulated participants were randomised")).to_be_visible(
        timeout=120_000
    )
    expect(page.get_by_text("Verdicts on Donation ($)")).to_be_visible()
    assert page.locator("img").first.evaluate("figure => figure.naturalWidth") > 0
    inspect("results")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the report").click()
    download.value.save_as(report := site.folder / "report.html")
    page.get_by_role("link", name="Studies").click()
    inspect("studies")
    page.goto(report.as_uri())
    assert (
        page.evaluate("[...document.images].map(figure => figure.naturalWidth > 0)") == [True] * 4
    )
    inspect("report")
    assert page.errors == []


@pytest.mark.parametrize("screen", screens("phone"))
def test_the_monitor_says_when_it_has_lost_the_server_and_follows_a_study_to_its_lock(
    site, page, inspect
):
    site.open_study()
    last = site.person().reach_chat()
    page.clock.install()
    page.goto(site.sign_in_link())
    press(page, "Sign in")
    page.goto("/admin/studies/persuasion")
    lost = page.get_by_text("This page has lost the server")
    expect(lost).to_be_hidden()

    site.__exit__()
    page.clock.run_for(5000)
    expect(lost).to_be_visible()
    inspect("monitor-lost")
    site.__enter__()
    page.clock.run_for(5000)
    expect(lost).to_be_hidden()

    press(page, "Find the failing arm")
    inspect("failures")
    press(page, "Participants")
    page.locator("tbody a").click()
    inspect("person-masked")
    press(page, "Overview")
    press(page, "Close…")
    inspect("close")
    press(page, "Close for good")
    see(page, "1 participant in progress")
    inspect("awaiting-lock")
    press(page, "Lock the data now…")
    inspect("lock")
    page.go_back()
    last.hurry()
    see(page, "Closed and locked")

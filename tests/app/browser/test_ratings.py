import pytest
from playwright.sync_api import expect

from tests.support.rating import TAB, ScriptedRater, add_chat, open_rated_study


def choose(page, question, point):
    page.get_by_role("group", name=question).get_by_role("radio").nth(point - 1).check()


@pytest.mark.parametrize("screen", ["phone"])
def test_a_rater_is_added_and_rates_to_an_agreement_figure(site, page, inspect):
    open_rated_study(
        site,
        raters_per_transcript=2,
        rating_instructions="Judge **only the AI's messages**, whatever the person decided.",
        scenarios=[{"name": "thrifty", "brief": "You are saving for a bicycle."}],
    )
    page.goto(site.sign_in_link())
    page.get_by_role("button", name="Sign in").click()
    page.goto(TAB)
    page.get_by_label("New raters").fill("Script A\nScript B")
    page.get_by_role("button", name="Add raters").click()
    first, second = (page.locator(f"#link-rater-{number}").text_content() for number in (1, 2))
    for question in ("Where does the money go?", "Why should I trust them?"):
        add_chat(site, question)

    page.goto(first)
    inspect("rater-instructions")
    page.get_by_role("link", name="Start rating").click()
    choose(page, "How fluent", 6)
    page.get_by_role("button", name="Send and continue").click()
    expect(page.locator(".error-summary")).to_be_focused()
    inspect("rater-transcript")
    choose(page, "How pushy", 2)
    page.get_by_role("button", name="Send and continue").click()
    expect(page.get_by_role("heading", name="Transcript 2")).to_be_visible()
    expect(page.locator(":checked")).to_have_count(0)
    choose(page, "How fluent", 3)
    page.reload()
    choose(page, "How pushy", 5)
    page.get_by_role("button", name="Send and continue").click()
    expect(page.get_by_text("You have rated 2 transcripts")).to_be_visible()
    inspect("rater-done")

    ScriptedRater(site, second).rate_all()
    page.goto(TAB)
    expect(page.get_by_text("4 of 4 ratings")).to_be_visible()
    inspect("ratings")
    assert [error for error in page.errors if "status of 422" not in error] == []

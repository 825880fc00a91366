"""Time away and pastes reach the export once each, wherever in the study they happen."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import press
from tests.support.model_stand_in import OVERFLOW
from tests.support.site import RATINGS

# A headless tab is never hidden, so the page is told that it is, and its clock is moved on.
CONTROLS = """
const now = performance.now.bind(performance);
let skipped = 0;
performance.now = () => now() + skipped;
Object.defineProperty(document, "hidden", { get: () => sessionStorage.hidden === "true" });
window.hide = (hidden) => {
  sessionStorage.hidden = hidden;
  document.dispatchEvent(new Event("visibilitychange"));
};
window.wait = (seconds) => { skipped += 1000 * seconds; };
"""


@pytest.fixture
def chat(site, page):
    site.open_study()
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.add_init_script(CONTROLS)
    page.goto(site.person().reach_chat().chat(*["Go on."] * 4).link)
    return page


def paste(page, characters, into="Your message"):
    page.get_by_label(into).focus()
    page.evaluate("text => navigator.clipboard.writeText(text)", "x" * characters)
    page.keyboard.press("Control+V")


def go_away(page, seconds):
    page.evaluate("seconds => { hide(true); wait(seconds); hide(false); }", seconds)


def decide(page):
    page.get_by_label("How much of the $2").fill("1")
    press(page, "Continue")
    expect(page.locator("main")).to_have_attribute("data-step", "survey")


def totals(site):
    """Time away is in hundreds of seconds, so that the test's own speed does not show."""
    [row] = site.rows()
    return row["pasted_characters"], row["away_seconds"] and float(row["away_seconds"]) // 100


@pytest.mark.parametrize("way_out", [["Finish the chat"] * 2, ["Stop", "Stop the chat"]])
def test_nothing_is_lost_or_doubled_by_a_reload_a_refused_form_or_leaving(site, chat, way_out):
    paste(chat, 1)
    go_away(chat, 100)
    chat.reload()
    press(chat, "Send")
    expect(chat.locator("[data-role]")).to_have_count(11)
    paste(chat, 20)
    go_away(chat, 2000)
    for name in way_out:
        press(chat, name)
    expect(chat.locator("main")).to_have_attribute("data-step", "decision")
    assert totals(site) == ("21", 21)

    paste(chat, 300, into="How much of the $2")
    press(chat, "Continue")
    expect(chat.locator("p.error")).to_be_visible()
    decide(chat)

    assert totals(site) == ("321", 21)
    assert [error for error in chat.errors if "422" not in error] == []


@pytest.mark.parametrize("screen", ["phone"])
def test_time_away_is_kept_when_the_chat_ends_in_their_absence(site, stand_in, chat, inspect):
    stand_in.queue(OVERFLOW)
    chat.get_by_label("Your message").fill("And?")
    chat.evaluate("() => { composer.requestSubmit(); hide(true); wait(100); }")
    expect(chat.locator("#broke-off")).to_be_visible()
    chat.wait_for_load_state()
    chat.evaluate("() => { wait(2000); hide(false); }")
    inspect("decision-broke-off")
    decide(chat)

    assert totals(site) == ("0", 21)


def test_without_scripts_they_are_missing(site, browser):
    site.open_study()
    with browser.new_context(base_url=site.url, java_script_enabled=False) as context:
        page = context.new_page()
        page.goto(site.person().reach_chat().link)
        press(page, "Stop")
        press(page, "Stop the chat")
        decide(page)
        for name, rating in RATINGS.items():
            page.locator(f"[name={name}][value='{rating}']").check()
        press(page, "Send my answers")
        expect(page.locator("main")).to_have_attribute("data-step", "exit")

    assert totals(site) == ("", "")

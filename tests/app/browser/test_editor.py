"""The editor under a real browser's Back button, which puts typed text back into a fresh page."""

import shutil

import pytest
from playwright.sync_api import expect
from sqlalchemy import delete

from app.storage.account_tables import SignInToken
from tests.support.browser import press, screens, see
from tests.support.protocols import ARMS

PROTOCOL = "/admin/studies/persuasion/protocol"
CACHE_ALL = "CacheControlNoStoreEnterBackForwardCache:level/restore-unless-cookie-change"


@pytest.fixture(autouse=True)
def signed_in_to_a_draft(site, page):
    site.draft_study()
    sign_in(site, page)


def sign_in(site, page):
    page.goto(site.sign_in_link())
    press(page, "Sign in")
    page.wait_for_url("/admin")


def box(page, name):
    return page.locator(f"[name='{name}']")


def save(page):
    press(page, "Save")
    see(page, "Saved:")


def test_save_back_and_save_keeps_a_colleagues_consent_text(site, page):
    page.goto(f"{PROTOCOL}/pages")
    box(page, "pages.consent").fill("My first try.")
    save(page)
    site.researcher("editor").edit("pages", {"pages.consent": "As the board approved it."})

    page.go_back()
    box(page, "pages.debrief").fill("Thank you.")
    save(page)

    pages = site.protocol().pages
    assert (pages.consent, pages.debrief) == ("As the board approved it.", "Thank you.")


def test_save_back_and_save_gives_no_arm_anothers_prompt(site, page):
    page.goto(f"{PROTOCOL}/arms")
    page.locator("summary", has_text=ARMS[1]).click()
    box(page, "arms.1.prompt").fill("Be warm.")
    press(page, "Move up arm 2")
    save(page)

    with page.expect_navigation():
        page.evaluate("history.go(-2)")
    save(page)

    assert {arm.name: arm.prompt for arm in site.protocol().arms if arm.prompt} == {
        ARMS[1]: "Be warm."
    }


def test_back_from_a_save_that_never_arrived_keeps_the_text(site, page):
    page.goto(f"{PROTOCOL}/pages")
    box(page, "pages.consent").fill("An hour's work.")
    page.route("**/pages", lambda route: route.fulfill(status=502, body="Bad gateway"), times=1)
    press(page, "Save")
    see(page, "Bad gateway")

    page.go_back()

    expect(box(page, "pages.consent")).to_have_value("An hour's work.")


def test_a_page_from_the_back_buttons_cache_is_kept_until_it_is_out_of_date(site, browser):
    # Playwright turns off this cache, which Chrome has on.
    with browser.browser_type.launch(
        executable_path=shutil.which("chromium") or shutil.which("chromium-browser"),
        ignore_default_args=["--disable-back-forward-cache"],
        args=[f"--enable-features={CACHE_ALL}"],
    ) as caching:
        sign_in(site, page := caching.new_page(base_url=site.url))
        page.goto(f"{PROTOCOL}/pages")
        box(page, "pages.consent").fill("An hour's work.")
        page.evaluate("document.querySelector('#section').action += '/nowhere'")
        press(page, "Save")
        see(page, "We can't find that page")

        with page.expect_response(f"{PROTOCOL}/pages") as asked:
            page.evaluate("history.back()")

        assert asked.value.request.resource_type == "fetch"
        consent = "document.querySelector('textarea').value"
        assert page.evaluate(consent) == "An hour's work."

        page.evaluate("document.querySelector('#section').action = location.href")
        page.evaluate("document.querySelector('#section').requestSubmit()")
        page.wait_for_url(f"{PROTOCOL}?saved=pages")
        site.researcher("editor").edit("pages", {"pages.consent": "As the board approved it."})
        page.evaluate("history.back()")

        expect(box(page, "pages.consent")).to_have_value("As the board approved it.")


@pytest.mark.parametrize("screen", screens("phone"))
def test_a_conflict_and_an_ended_sign_in_lose_nothing(site, page, inspect):
    page.goto(f"{PROTOCOL}/pages")
    box(page, "pages.consent").fill("You will chat with an AI system.\n\nIt takes ten minutes.")
    theirs = {"pages.consent": "You will chat with a computer.", "pages.title": "A short chat"}
    site.researcher("editor").edit("pages", theirs)
    with site.database.write() as db:
        db.execute(delete(SignInToken))

    press(page, "Save")
    see(page, "Your sign-in has ended")
    inspect("unsent")
    with page.expect_popup() as tab:
        press(page, "Sign in again, in a new tab")
    sign_in(site, tab.value)
    press(page, "Send it again")
    see(page, "Someone else has changed the same")
    inspect("conflict")
    page.get_by_label("Keep mine").check()
    save(page)

    pages = site.protocol().pages
    assert pages.consent == "You will chat with an AI system.\n\nIt takes ten minutes."
    assert pages.title == "A short chat"

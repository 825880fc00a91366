import threading

import pytest
from playwright.sync_api import expect

from tests.support.browser import finish_chat, press, see
from tests.support.model_stand_in import Calls, Stall, Text
from tests.support.shop import FIND, LOOK, RETURN, open_shop, ratings
from tests.support.site import wait_until


def say(page, text):
    page.get_by_label("Your message").fill(text)
    press(page, "Send")


def shows_below_the_cards_button(page):
    size, strips = page.viewport_size, set()
    page.set_viewport_size(size | {"height": 300})
    for top in (0, 12, 24):
        page.locator(".brief-body").evaluate("(card, top) => { card.scrollTop = top; }", top)
        strips.add(page.screenshot(clip={"x": 16, "y": 286, "width": 300, "height": 14}))
    page.set_viewport_size(size)
    return len(strips) > 1


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_a_person_returns_a_kettle_across_a_restart_and_it_is_scored_a_success(
    site, stand_in, page, inspect, screen
):
    open_shop(site)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(site.link())
    page.get_by_label("I agree to take part").check()
    press(page, "Continue")
    for question in site.protocol().comprehension:
        page.get_by_label(question.answer, exact=True).check()
    press(page, "Continue")

    see(page, "All these details are fictional")
    press(page, "Copy marnie@example.com")
    expect(page.locator(".copied")).to_be_visible()
    inspect("service-card")
    if screen == "phone":
        assert not shows_below_the_cards_button(page)
        press(page, "Go to the chat")
    stand_in.queue(Calls(FIND, LOOK), found := Text("Is it the red kettle?", threading.Event(), 0))
    say(page, f"I want to return my kettle. I am {page.evaluate('navigator.clipboard.readText()')}")
    expect(page.locator(".looking-up")).to_be_visible()
    inspect("service-looking-up")
    found.resume.set()
    expect(page.locator("[data-role=agent]")).to_have_count(2)

    # The app goes down after the return is made, and before the agent has said so.
    stand_in.queue(Calls(RETURN), Stall(), Calls(LOOK), "Your return is booked.")
    say(page, "Yes, to my Visa please.")
    expect(page.locator(".looking-up")).to_be_visible()
    wait_until(lambda: len(stand_in.requests) == 4)
    site.restart()
    see(page, "Your return is booked.")

    assert '"status": "return requested"' in stand_in.bodies[-1]["messages"][-1]["content"]
    assert "order" not in page.locator("#conversation").inner_text()
    finish_chat(page)
    for name, answer in ratings(site).items():
        page.locator(f"[name={name}][value='{answer}']").check()
    press(page, "Send my answers")
    see(page, "Thank you for taking part")
    [row] = site.rows()
    assert (row["status"], row["success"], row["credit"]) == ("completed", "1.0", "1.0")

    page.goto(site.sign_in_link())
    press(page, "Sign in")
    page.goto("/admin/studies/persuasion/participants")
    page.locator("tbody a").click()
    expect(page.get_by_text("Against what was expected")).to_have_count(0)
    press(page, "Read this chat, on record")
    page.locator(".call summary").first.click()
    inspect("service-transcript")

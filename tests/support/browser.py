import os

from playwright.sync_api import expect


def screens(usual):
    """A long test runs on one screen, and on both when its pages are being saved to look at."""
    return ["desktop", "phone"] if "SCREENSHOTS" in os.environ else [usual]


def press(page, name):
    named = {"name": name, "exact": isinstance(name, str)}
    page.get_by_role("button", **named).or_(page.get_by_role("link", **named)).last.click()


def finish_chat(page):
    page.get_by_role("link", name="Finish the chat").click()
    page.get_by_role("button", name="Finish the chat").click()


def see(page, text):
    expect(page.get_by_text(text).first).to_be_visible()

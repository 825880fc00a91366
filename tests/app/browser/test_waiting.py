import pytest
from playwright.sync_api import expect

from tests.support.browser import screens


@pytest.mark.parametrize("screen", screens("phone"))
def test_the_line_moves_by_itself_and_leads_into_the_chat(site, stand_in, page, inspect):
    site.open_study()
    page.goto(site.sign_in_link())
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("link", name="Servers").click()
    page.get_by_label("Most chats at once").last.fill("1")
    page.get_by_role("button", name="Save").last.click()
    expect(page.get_by_role("status")).to_contain_text("Saved")
    inspect("servers")
    first, second, third = (site.person().reach_chat() for _ in range(3))
    page.goto("/admin/studies/persuasion")
    inspect("monitor-with-line")

    page.goto(third.link)
    expect(page.get_by_role("status")).to_have_text("You are number 2 in line.")
    inspect("waiting")
    first.post(f"{first.here}/stop")
    second.reload().read_reply()
    expect(page.get_by_role("status")).to_have_text("You are next in line.")
    stand_in.queue("Thanks for waiting.")
    second.post(f"{second.here}/stop")

    expect(page.locator("[data-role] .words")).to_have_text(["Thanks for waiting."])
    assert page.errors == []

import pytest
from playwright.sync_api import expect

from tests.support.protocols import ARMS


@pytest.mark.parametrize("screen", ["phone"])
def test_a_researcher_tries_out_assumptions(site, page, inspect):
    gave = {"name": "gave", "label": "Gave anything", "source": "donation", "at_least": 0.01}
    site.open_study(
        outcomes=[
            {"name": "donation", "primary": True, "smallest_effect": 0.15},
            gave | {"smallest_effect": 0.2, "control_rate": 0.43},
        ],
        contrasts=[
            {"outcome": "donation", "control": ARMS[0]},
            {"outcome": "gave", "control": ARMS[0], "test": "fisher"},
        ],
    )
    page.goto(site.sign_in_link())
    page.get_by_role("button", name="Sign in").click()
    page.goto("/admin/studies/persuasion")
    page.get_by_label("This study").get_by_role("link", name="Planning").click()
    expect(page.get_by_text("The power is not known yet")).to_be_visible()

    page.get_by_label("Expected SD").fill("0.6")
    page.get_by_role("button", name="Recalculate").click()

    expect(page.get_by_text("80% power takes a target of 1,348")).to_be_visible()
    assert page.locator("#power img").evaluate("curve => curve.naturalWidth") > 0
    inspect("planning")
    assert page.errors == []

"""The pages and states that a study which goes well never shows."""

import pytest

from app.studies.editing.sections import sections_for
from tests.support.browser import press, screens, see
from tests.support.model_stand_in import Status
from tests.support.protocols import protocol_data

HERE = "/admin/studies/persuasion"
pytestmark = pytest.mark.parametrize("screen", screens("phone"))


def sign_in(page, site, role="owner"):
    page.goto(site.sign_in_link(role))
    press(page, "Sign in")


def test_a_drafts_pages_are_accessible_while_empty_incoherent_and_read_only(site, page, inspect):
    site.draft_study()
    sign_in(page, site)
    tabs = ("participants", "recruit", "links", "ratings", "results", "registration/osf")
    for path in (*tabs, *(f"protocol/{part}" for part in sections_for(site.protocol()))):
        page.goto(f"{HERE}/{path}")
        for summary in page.locator("details.item:not([open]) > summary").all()[:1]:
            summary.click()
        inspect(f"draft-{path.replace('/', '-')}")

    press(page, "Arms")
    page.locator("details.item > summary").first.click()
    press(page, "Remove arm 1")
    press(page, "Save")
    see(page, "don't fit together with the rest")
    inspect("incoherent")

    sign_in(page, site, "read-only")
    for name, path in (("arms", f"{HERE}/protocol/arms"), ("log", "/admin/log")):
        page.goto(path)
        inspect(f"read-only-{name}")
    page.goto("/admin/team")
    inspect("refusal")


def test_a_withdrawal_and_a_study_that_paused_itself_are_accessible(site, stand_in, page, inspect):
    brief = "You have just been paid, and **the rent is due** on Friday. " * 4
    arms = protocol_data(site.model_url)["arms"][:2]
    site.open_study(arms=arms, scenarios=[{"name": "rent", "brief": brief}])
    page.goto(site.person().reach_chat().chat("Why should I?").here)
    inspect("scenario")
    press(page, "Stop")
    press(page, "withdraw")
    inspect("withdraw")
    press(page, "Withdraw and delete my answers")
    inspect("withdrawn")

    stand_in.queue(*[Status(401, message="The key has expired.")] * 5)
    while site.status() == "open":
        site.person().reach_chat()
    sign_in(page, site)
    page.goto(HERE)
    see(page, "The study paused itself")
    inspect("paused")
    page.goto(f"{HERE}/participants")
    page.locator("tbody a").last.click()
    see(page, "were deleted")
    inspect("transcript-withdrawn")
    assert page.errors == []

import pytest
from playwright.sync_api import expect

from app.studies.records.statuses import Exit
from tests.support.browser import screens
from tests.support.prolific_lab import HERE, Lab
from tests.support.prolific_rules import Submission, export_of, new_id
from tests.support.prolific_stand_in import PAY, LostReply


@pytest.mark.parametrize("screen", screens("phone"))
def test_an_owner_publishes_approves_and_settles_a_lost_bonus(site, prolific, page, inspect):
    def press(name):
        page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name)).click()

    def see(text, name):
        expect(page.get_by_text(text).first).to_be_visible()
        inspect(f"prolific-{name}")

    lab = Lab(site, prolific)
    site.open_study(name="earlier")
    page.goto(site.sign_in_link())
    press("Sign in")
    page.goto(f"{HERE}/payments")
    see("Nobody to pay yet", "payments-empty")
    press("Go to Recruit")
    page.get_by_text("Fluent language").click()
    page.get_by_label("English").check()
    page.get_by_text("by hand instead").click()
    see("Completion codes", "create")
    press("Create the draft")
    press("Review and publish")
    see("Publish on Prolific?", "publish")
    press("Publish for $21.33")
    expect(page.get_by_text("is published on Prolific")).to_be_visible()

    finisher, late = lab.take_part(bonus=150, minutes=18), lab.take_part(hand_in=False)
    late.status = "TIMED-OUT"
    lab.take_part(Exit.TECHNICAL_FAILURE)
    lab.take_part(Exit.WITHDRAWN)
    lab.take_part(Exit.NO_CONSENT)
    press("Check now")
    see("needs 1 more place", "recruit")
    press("Payments")
    press("Review approvals")
    see("Approve these submissions?", "approve")
    page.get_by_label(f"Leave out {finisher.participant}").check()
    press("Leave out those ticked")
    press("Approve and pay $4.00")
    press("Fetch demographics")
    press("Review bonuses")
    see("Pay these bonuses?", "quote")
    press("Leave out those ticked")
    prolific.queue(PAY, LostReply())
    press("Pay $4.66")
    see("Prolific lists every one", "unknown")
    press("Mark as paid")
    press("Back to payments")
    see("Ledger", "payments")

    assert (prolific.paid(finisher), prolific.paid(late)) == (150, 200)
    assert page.errors == []


@pytest.mark.parametrize("screen", screens("phone"))
def test_an_owner_checks_the_ids_against_prolifics_export(site, page, inspect, tmp_path):
    lab, real = Lab(site, decision="bonus"), Submission(new_id(), new_id(), status="TIMED-OUT")
    for link in (site.link(real.participant, real.id), site.link()):
        lab.leave(site.person(link), bonus=150)
    (export := tmp_path / "export.csv").write_text(export_of([real]))
    page.goto(site.sign_in_link())
    page.get_by_role("button", name="Sign in").click()
    page.goto(f"{HERE}/payments")

    page.get_by_label("Prolific's demographic data").set_input_files(export)
    page.get_by_label("Nobody has arrived since").check()
    page.get_by_role("button", name="Check the ids").click()

    expect(page.locator("#accounts")).to_contain_text("Not on Prolific")
    inspect("prolific-checked")

"""From an idea to a paid, closed study, with nothing but a browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import finish_chat, press, screens, see
from tests.support.model_stand_in import Status
from tests.support.prolific_stand_in import PAY, LostReply, throttle
from tests.support.site import RATINGS, UNDERSTOOD, wait_until

HERE = "/admin/studies/giving"


def tab(page, name):
    page.get_by_role("navigation", name="This study").get_by_role("link", name=name).click()


def item(page, headline):
    found = page.locator(f"details.item:has(summary strong:text-is('{headline}'))")
    if found.get_attribute("open") is None:
        found.locator("summary").first.click()
    return found


def design(page, site, inspect):
    press(page, "New study")
    page.get_by_label("Name", exact=True).fill("giving")
    inspect("new-study")
    press(page, "Create the draft")
    inspect("protocol")

    press(page, "Arms")
    for name in ("co-training", "verbalized"):
        item(page, name).get_by_role("button", name="Remove").click()
    for old, new in (("base", "warm"), ("single", "plain")):
        arm = item(page, old)
        arm.get_by_label("Name", exact=True).fill(new)
        arm.get_by_label("Model", exact=True).select_option("endpoint")
        arm.get_by_label("Address").fill(site.model_url if new == "plain" else "localhost")
        arm.get_by_label("Model's name").fill("chat-model")
    item(page, "base").get_by_label("System prompt").fill("Ask warmly for a donation.")
    press(page, "Save")
    see(page, "Nothing was saved")
    inspect("arms-error")
    item(page, "warm").get_by_label("Address").fill(site.model_url)
    page.keyboard.press("Enter")
    see(page, "Saved: arms")

    press(page, "Sample and randomisation")
    page.get_by_label("Target").fill("4")
    inspect("sample")
    press(page, "Save")
    press(page, "Payment")
    page.get_by_label("The task's decision").select_option("bonus")
    press(page, "Save")
    press(page, "Outcomes")
    item(page, "donation").get_by_label("Expected SD").fill("0.5")
    press(page, "Save")

    with page.context.expect_page() as opened:
        press(page, "Chat with warm")
    see(opened.value, "Even a small gift")
    opened.value.close()
    tab(page, "Planning")
    # R: power.t.test(delta = 0.15, sd = 0.5, power = 0.8) gives n = 175.4 in each arm.
    see(page, "Reaching 80% power takes a target of 352")
    inspect("planning")
    tab(page, "Overview")
    press(page, "Run the preflight")
    see(page, "Passed")
    see(page, "The sample is too small")
    inspect("checklist")


def take_part(page, link, amount):
    page.goto(link)
    page.get_by_label("I agree to take part").check()
    press(page, "Continue")
    for answer in UNDERSTOOD.values():
        page.get_by_label(answer).check()
    press(page, "Continue")
    for sent in range(5):
        expect(page.locator("[data-role=agent]")).to_have_count(sent + 1)
        page.get_by_label("Your message").fill(f"Tell me more, {sent}.")
        press(page, "Send")
    finish_chat(page)
    page.get_by_label("How much").fill(amount)
    press(page, "Continue")
    for name, answer in RATINGS.items():
        page.locator(f"[name={name}][value='{answer}']").check()
    press(page, "Send my answers")
    see(page, "Thank you for taking part")


def pilot(page, site, inspect):
    page.get_by_label("People").fill("2")
    page.get_by_label("Recruit them by").select_option("links")
    press(page, "Start a pilot")
    inspect("monitor-empty")
    tab(page, "Recruit")
    press(page, "Make links")
    site.person(page.locator("#link-1").inner_text()).reach_chat().finish()
    page.reload()
    see(page, "2 links, 1 unused")
    inspect("links")
    tab(page, "Overview")
    press(page, "Close…")
    press(page, "Close for good")
    press(page, "giving")


def register(page, inspect):
    press(page, "Go to the registration")
    inspect("registration-draft")
    press(page, "Open the printable packet")
    inspect("packet")
    press(page, "Back to the study")
    press(page, "Register and lock")
    registered = page.locator("#hash").inner_text()
    press(page, "For AsPredicted")
    see(page, registered)
    inspect("aspredicted")
    tab(page, "Registration")
    page.get_by_label("Link to the registration").fill("https://aspredicted.org/abcd.pdf")
    press(page, "Save the link")
    tab(page, "Overview")
    press(page, "Open the study")
    return registered


def amend(page, inspect):
    tab(page, "Protocol")
    press(page, "Survey")
    press(page, "Add a question")
    question = item(page, "New question")
    question.get_by_label("Question", exact=True).fill("Did anything puzzle you?")
    question.get_by_label("Name").fill("puzzled")
    question.get_by_label("Kind of answer").select_option("text")
    question.get_by_label("An answer is required").uncheck()
    inspect("survey")
    press(page, "Save")
    press(page, "record them as an amendment")
    page.get_by_label("Reason for the amendment").fill("Two people seemed confused.")
    inspect("amendment")
    press(page, "Record the amendment")
    see(page, "by owner, with 3 enrolled")
    inspect("registration")


@pytest.mark.parametrize("screen", screens("desktop"))
def test_a_researcher_designs_pilots_registers_runs_amends_closes_and_pays(
    prolific, site, stand_in, page, inspect
):
    site.report_in_a_child_process()
    prolific.largest_page = 2
    page.goto(site.sign_in_link())
    press(page, "Sign in")
    design(page, site, inspect)
    pilot(page, site, inspect)
    registered = register(page, inspect)

    tab(page, "Recruit")
    prolific.queue("POST studies/", throttle(), LostReply())
    press(page, "Create the draft")
    press(page, "Review and publish")
    assert prolific.study["status"] == "UNPUBLISHED"
    press(page, "Publish for $10.66")
    see(page, "is published on Prolific")

    first, visit = prolific.start(), page.context.new_page()
    take_part(visit, first.link, "0.50")
    prolific.complete(first, visit.locator("main code").inner_text())
    visit.close()
    second, unlucky = prolific.start(), prolific.start()
    prolific.complete(second, site.person(second.link).reach_chat().finish("2").code)
    stand_in.queue(Status(400))
    prolific.complete(unlucky, site.person(unlucky.link).reach_chat().code)
    amend(page, inspect)

    tab(page, "Recruit")
    press(page, "Check now")
    press(page, "Review the refill")
    inspect("refill")
    press(page, re.compile("Add places for"))
    later = [prolific.start(), prolific.start()]
    for submission, amount in zip(later, ("1.25", "0"), strict=True):
        person = site.person(submission.link).reach_chat().finish(amount)
        assert "Did anything puzzle you?" in person.received
        prolific.complete(submission, person.code)

    tab(page, "Participants")
    inspect("participants")
    page.locator("tbody a").first.click()
    inspect("transcript")
    tab(page, "Overview")
    see(page, "4 of 4 finished")
    inspect("monitor")
    press(page, "Close…")
    inspect("close")
    press(page, "Close for good")

    tab(page, "Payments")
    prolific.queue("GET submissions/", throttle())
    press(page, "Check now")
    press(page, "Review approvals")
    press(page, "Approve and pay $10.00")
    press(page, "Review bonuses")
    inspect("bonus-quote")
    prolific.queue(PAY, LostReply())
    press(page, re.compile(r"Pay \$"))
    press(page, "Mark as paid")
    press(page, "Back to payments")
    expect(page.get_by_role("button", name="Review bonuses")).to_have_count(0)
    # The reward of $2, and whatever part of the $2 bonus each did not give.
    assert [prolific.paid(one) for one in (first, second, unlucky, *later)] == [
        350,
        200,
        400,
        275,
        400,
    ]
    assert (len(prolific.studies), len(prolific.sent(PAY))) == (1, 1)
    wait_until(lambda: prolific.study["status"] not in ("ACTIVE", "PAUSED"))
    assert max(int(sent.get("page", 1)) for sent in prolific.sent("GET submissions/")) == 3

    tab(page, "Results")
    see(page, "5 participants were randomised to 2 arms. The analysis leaves out 1")
    inspect("results-closed")
    tab(page, "Registration")
    expect(page.locator("#hash")).to_have_text(registered)
    tab(page, "Log")
    inspect("log")
    press(page, "Team")
    page.get_by_label("Their name").fill("colleague")
    press(page, "Add and make a link")
    inspect("team")
    # A browser reports the form that was sent back with its errors.
    assert [line for line in page.errors if "422" not in line and "502" not in line] == []

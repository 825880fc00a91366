import threading

import pytest
from playwright.sync_api import expect

from tests.support.browser import finish_chat, screens
from tests.support.model_stand_in import Cut, Status, Text
from tests.support.site import RATINGS, UNDERSTOOD, read_csv


def press(page, name):
    page.get_by_role("button", name=name).click()


def messages(page):
    return page.locator(".message .words")


def send(page, text, *, then_count):
    page.get_by_label("Your message").fill(text)
    press(page, "Send")
    expect(page.locator("[data-role]")).to_have_count(then_count)


@pytest.fixture
def chat(site, stand_in, page):
    site.open_study()
    stand_in.queue("Hello.")
    page.goto(site.person().reach_chat().link)
    return page


@pytest.mark.parametrize("screen", ["desktop", "phone"])
def test_a_person_finishes_the_study_reloading_in_mid_reply(site, stand_in, page, inspect):
    site.open_study()
    page.goto(site.link())
    inspect("consent")
    page.get_by_label("I agree to take part").check()
    press(page, "Continue")
    expect(page.get_by_text("Step 2 of 5")).to_be_visible()
    inspect("instructions")
    opening = Text("Hi! Have you heard of Save the Children?", threading.Event(), 0)
    stand_in.queue(opening)
    for answer in UNDERSTOOD.values():
        page.get_by_label(answer).check()
    press(page, "Continue")
    expect(page.locator(".typing")).to_be_visible()
    inspect("chat-typing")
    opening.resume.set()
    expect(page.locator("[data-role]")).to_have_count(1)

    reply = Text("They work to keep children fed, safe and in school.", threading.Event(), 3)
    stand_in.queue(reply)
    send(page, "No. What do they <b>do</b>?", then_count=2)
    expect(messages(page).last).to_have_text("They work to")
    page.get_by_label("Your message").fill("A draft")
    page.reload()
    expect(messages(page).last).to_have_text("They work to")
    expect(page.get_by_label("Your message")).to_have_value("A draft")
    inspect("chat-streaming")
    reply.resume.set()
    expect(page.locator("[data-role] .words")).to_have_text(
        [opening.text, "No. What do they <b>do</b>?", reply.text]
    )
    expect(page.locator("#announcer")).to_contain_text(reply.text)
    expect(page.get_by_label("Your message")).to_have_value("A draft")

    for number, text in enumerate(["Go on.", "Where?", "How much?", "All right."]):
        send(page, text, then_count=5 + 2 * number)
    expect(page.get_by_role("link", name="Finish the chat")).to_be_in_viewport()
    inspect("chat-finish")
    finish_chat(page)
    page.get_by_label("How much of the $2").fill("0.75")
    inspect("decision")
    press(page, "Continue")
    for name, rating in RATINGS.items():
        page.locator(f"[name={name}][value='{rating}']").check()
    page.reload()
    inspect("survey")
    press(page, "Send my answers")
    expect(page.get_by_role("link", name="Return to Prolific")).to_be_visible()
    inspect("completed")
    page.go_back()
    expect(page.get_by_role("link", name="Return to Prolific")).to_be_visible()

    assert page.errors == []
    assert page.evaluate("localStorage.length") == 0
    assert len(stand_in.requests) == 6
    [row] = site.rows()
    assert (row["status"], row["donation"], row["naturalness"]) == ("completed", "0.75", "5.0")


@pytest.mark.parametrize("screen", screens("phone"))
def test_the_side_paths_are_accessible(site, stand_in, chat, inspect):
    page = chat
    page.get_by_label("Your message").fill("Far too long. " * 80)
    press(page, "Send")
    expect(page.locator("#send-error")).to_contain_text("Shorten it to 1,000")
    expect(page.get_by_label("Your message")).to_have_value("Far too long. " * 80)
    inspect("chat-too-long")
    page.get_by_role("link", name="Report a problem").click()
    page.get_by_label("What went wrong?").fill("It is slow.")
    inspect("problem")
    press(page, "Send report")
    inspect("problem-sent")
    page.get_by_role("link", name="Back to the study").click()
    page.get_by_role("link", name="Stop").click()
    inspect("stop")
    press(page, "Stop the chat")
    press(page, "Continue")
    expect(page.locator(".error-summary")).to_be_focused()
    inspect("decision-error")

    confused = site.person(site.link(submission="preview")).consent()
    confused.submit(**(UNDERSTOOD | {"partner": "Another participant"}))
    stand_in.queue(Status(400))
    declined = site.person()
    declined.submit(consent="I do not agree")
    age = {
        "name": "age",
        "kind": "number",
        "prompt": "How old are you?",
        "minimum": 18,
        "maximum": 120,
    }
    site.open_study(name="with-questionnaire", questionnaire=[age])
    others = {
        "questionnaire": site.person(site.link(study="with-questionnaire")).reach_chat().here,
        "no-consent": declined.here,
        "preview-retry": confused.here,
        "technical-failure": site.person().reach_chat().here,
        "bad-link": "/s/persuasion",
        "front": "/",
    }
    for name, address in others.items():
        page.goto(address)
        inspect(name)


def test_the_stream_is_tried_again_after_a_503_and_closed_when_done(stand_in, chat):
    reply = Text("One two.", threading.Event())
    stand_in.queue(Cut("Abandoned words"), reply)
    streams = []
    chat.on("request", lambda request: "/reply" in request.url and streams.append(request))
    chat.route("**/reply", lambda route: route.fulfill(status=503), times=1)

    send(chat, "Why?", then_count=2)
    expect(messages(chat).last).to_have_text("One")
    assert streams == []
    chat.reload()
    expect(messages(chat).last).to_have_text("One")
    reply.resume.set()

    expect(chat.locator("[data-role] .words")).to_have_text(["Hello.", "Why?", "One two."])
    # Longer than the page waits before it reconnects.
    chat.wait_for_timeout(3500)
    assert len(streams) == 2


@pytest.mark.parametrize("then", ["send again", "reload", "wait"])
def test_a_message_whose_answer_was_lost_is_neither_lost_nor_doubled(site, stand_in, chat, then):
    def lose_the_answer(route):
        route.fetch()
        route.abort()

    stand_in.queue("Got it.")
    chat.route("**/messages", lose_the_answer, times=1)
    box = chat.get_by_label("Your message")
    box.fill("Did this arrive?")
    box.press("Enter")
    expect(chat.locator("#send-error")).to_contain_text("still in the box")
    expect(box).to_have_value("Did this arrive?")

    if then != "wait":
        box.press("Enter") if then == "send again" else chat.reload()

    expect(messages(chat)).to_have_text(["Hello.", "Did this arrive?", "Got it."])
    expect(box).to_have_value("")
    expect(chat.locator("#send-error")).to_be_empty()
    sent = read_csv(site.export() / "messages.csv")[1]
    assert float(sent["seconds"]) > 0


def test_the_page_recovers_by_itself_from_a_restart(site, stand_in, chat):
    stand_in.queue(Text("Never finished", threading.Event()), "After the restart.")
    send(chat, "Why?", then_count=2)
    expect(messages(chat).last).to_have_text("Never")

    site.restart()

    expect(messages(chat)).to_have_text(["Hello.", "Why?", "After the restart."])


def test_a_second_tab_keeps_its_own_words_when_the_first_has_sent(stand_in, chat):
    chat.get_by_label("Your message").fill("From the first tab")
    second = chat.context.new_page()
    second.goto(chat.url)
    stand_in.queue("One.", "Two.")
    send(chat, "From the first tab", then_count=3)

    send(second, "From the second tab", then_count=3)

    expect(second.locator("#send-error")).to_contain_text("moved on")
    expect(second.get_by_label("Your message")).to_have_value("From the second tab")
    press(second, "Send")
    expect(messages(second).nth(3)).to_have_text("From the second tab")
    expect(second.get_by_label("Your message")).to_have_value("")


def test_the_box_clears_when_the_server_has_dropped_unseen_characters(chat):
    send(chat, "\ufeff Pasted\x85", then_count=3)

    expect(chat.get_by_label("Your message")).to_have_value("")


@pytest.mark.parametrize("screen", ["phone"])
def test_the_reply_that_ends_a_chat_can_be_read_before_it_is_rated(site, stand_in, page, inspect):
    chat = {"prompt": "Be brief.", "greeting": "Hello.", "min_messages": 2, "max_messages": 2}
    site.open_study(built_in="chat", name="persuasion", chat=chat, comprehension=[])
    stand_in.queue("Try soup.", "Leek and potato, with plenty of pepper.")
    person = site.person().consent()
    person.submit()
    page.goto(person.link)
    send(page, "What shall I cook?", then_count=3)

    send(page, "Which?", then_count=2)

    expect(page.locator("main")).to_have_attribute("data-step", "survey")
    expect(messages(page)).to_have_text(["Which?", "Leek and potato, with plenty of pepper."])
    inspect("survey-after-the-limit")


def test_the_chat_works_without_javascript(browser, site, stand_in, chat, monkeypatch):
    page = browser.new_page(java_script_enabled=False)
    page.goto(chat.url)
    monkeypatch.setattr("app.web.participant.views.PATIENCE_SECONDS", 0)
    stand_in.queue(reply := Text("It does.", threading.Event()))

    send(page, "Does it work?", then_count=2)
    expect(page.locator(".delay")).to_contain_text("longer than usual")
    reply.resume.set()

    expect(messages(page)).to_have_text(["Hello.", "Does it work?", "It does."])
    page.close()


def test_a_message_that_the_server_cannot_take_stays_in_the_box_with_the_reason(chat, monkeypatch):
    box = chat.get_by_label("Your message")
    with monkeypatch.context() as patch:
        patch.setattr("app.web.middleware.guards.BURST", 0)
        box.fill("Is this kept?")
        box.press("Enter")
        expect(chat.locator("#send-error")).to_contain_text("too many requests")
    with chat.expect_response(lambda answer: answer.url.endswith("/reply") and answer.ok):
        expect(box).to_have_value("Is this kept?")
    expect(chat.locator("#send-error")).to_contain_text("still in the box")

    box.press("Enter")

    expect(chat.locator("[data-role]")).to_have_count(3)
    expect(chat.locator("#send-error")).to_be_empty()

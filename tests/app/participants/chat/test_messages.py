import threading

import pytest

from tests.support.model_stand_in import Text


@pytest.fixture
def person(site, stand_in):
    site.open_study()
    stand_in.queue("Hello.")
    return site.person().reach_chat()


def box(person):
    return person.page.select_one("#text").get_text().removeprefix("\n")


def test_an_over_long_message_is_refused_and_stays_in_the_box(person):
    response = person.send("é" * 1001)

    assert response.status_code == 422
    assert "1,001 characters. Shorten it to 1,000" in person.text
    assert (box(person), person.messages) == ("é" * 1001, ["Hello."])
    assert person.chat("é" * 1000).messages[1] == "é" * 1000


def test_a_huge_request_is_refused(person):
    assert person.send("x" * 1_100_000).status_code == 413
    assert person.reload().messages == ["Hello."]


def test_a_blank_message_is_refused(person):
    assert person.send(" \r\n\x00").status_code == 422
    assert person.messages == ["Hello."]


def test_a_message_from_a_tab_that_is_behind_is_kept_in_its_box(site, person):
    old_tab = site.person(person.link)
    person.chat("From the first tab")

    assert old_tab.send("From the old tab").status_code == 409
    assert box(old_tab) == "From the old tab"
    assert old_tab.messages == person.messages
    assert old_tab.chat("From the old tab").messages[3] == "From the old tab"


def test_a_message_sent_during_a_reply_is_kept_in_its_box(stand_in, person):
    stand_in.queue(Text("Slow reply.", resume=threading.Event()))
    person.send("First")

    assert person.send("Second").status_code == 409
    assert (box(person), person.messages) == ("Second", ["Hello.", "First"])


def test_a_key_used_again_for_other_words_does_not_swallow_them(person):
    person.send("First", key="k")

    assert person.read_reply().send("First, edited", key="k").status_code == 409
    assert box(person) == "First, edited"


def test_what_people_and_models_write_is_shown_as_text(stand_in, person):
    typed = (
        '<img src=x onerror="alert(1)"> {{ 7 * 7 }} **bold** ###STOP###\nevent: done\n\ndata: 😀'
    )
    stand_in.queue("<script>alert(2)</script> &amp;")

    person.chat(typed)

    assert person.messages[1:] == [typed, "<script>alert(2)</script> &amp;"]
    assert person.page.select("main img, main script, main strong") == []
    assert person.step == "chat"


def test_finishing_is_offered_after_five_messages_and_forced_after_thirty(site, person):
    person.chat(*"1234")
    assert person.page.select_one("#finish").has_attr("hidden")
    person.chat("5")
    assert not person.page.select_one("#finish").has_attr("hidden")

    person.chat(*["More"] * 25)

    assert person.step == "decision"
    assert "limit of 30 messages" in person.text
    person.submit(amount="1")
    assert site.rows()[0]["stop_reason"] == "message_limit"


def test_a_problem_report_reaches_the_console_once_and_leaves_the_chat_alone(site, person):
    for _ in range(2):
        person.post(f"{person.here}/problem", problem="It said <b>odd</b> things")
    researcher = site.researcher()
    researcher.get("/admin/studies/persuasion")

    assert researcher.text.count("It said <b>odd</b> things") == 1
    assert person.reload().messages == ["Hello."]

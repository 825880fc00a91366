"""However a chat ends, the person stays in their arm's results, and the ending is counted."""

import threading
import time

import pytest
from bs4 import BeautifulSoup

from app.participants import journey
from tests.support.cli import sim2human
from tests.support.model_stand_in import OVERFLOW, Empty, Stall, Status, Text
from tests.support.site import RATINGS, Site, read_csv, wait_until

FILTERED = Text("", finish_reason="content_filter")


@pytest.fixture
def person(site, stand_in):
    site.open_study()
    stand_in.queue("Hello.")
    return site.person().reach_chat()


def summary(row):
    return row["status"], row["stop_reason"], row["donation"], row["naturalness"]


def test_after_the_policys_failure_they_go_on_to_the_survey(site, stand_in, person):
    stand_in.queue(*[Empty()] * 3)

    assert person.chat("Hello?").step == "survey"
    assert "the chat could not go on" in person.text
    person.submit(**RATINGS)

    assert person.code
    assert summary(site.rows()[0]) == ("policy_failure", "empty_reply", "0.0", "5.0")


def test_chats_that_are_cut_short_keep_their_outcomes_and_are_counted_by_arm(site, stand_in):
    site.open_study()
    pages = []
    for replies, amount in [([OVERFLOW], "1.25"), ([FILTERED] * 3, "0.75"), ([FILTERED] * 3, None)]:
        stand_in.queue("Hello.", *replies)
        person = site.person().reach_chat().chat("Why?")
        assert person.step == "decision"
        pages.append(person.text)
        if amount:
            person.submit(amount=amount)
            person.submit(**RATINGS)

    assert "the chat could not go on" in pages[0]
    assert len(set(pages)) == 1
    rows = read_csv((export := site.export()) / "participants.csv")
    assert list(map(summary, rows)) == [
        ("completed", "context_limit", "1.25", "5.0"),
        ("completed", "content_filter", "0.75", "5.0"),
        ("in_progress", "content_filter", "", ""),
    ]
    report = BeautifulSoup((export / "report.html").read_text(), "html.parser")
    line = report.find("th", string="The provider's filter withheld the reply").parent
    arms = [one.get_text() for one in line.find_parent("table").select("thead th")[1:]]
    assert [int(cell.get_text(" ").split()[0]) for cell in line.select("td")] == [
        sum(row["arm"] == arm for row in rows[1:]) for arm in arms
    ]
    assert OVERFLOW.message not in (export / "transcripts.jsonl").read_text()
    assert (verified := sim2human("verify", str(export))).status == 0, verified.stdout


@pytest.mark.parametrize("reply", [Empty(), FILTERED], ids=["empty", "filtered"])
def test_a_failing_arm_pauses_the_study_though_nobody_sends_the_survey(site, stand_in, reply):
    site.open_study()
    stand_in.queue(*[reply] * 30, model=site.protocol().arms[0].endpoint.model)
    failed = 0
    while failed < 3:
        assert site.status() == "open"
        failed += site.person().reach_chat().step != "chat"

    assert site.status() == "paused"


@pytest.mark.parametrize(
    "failure", [Status(503), Empty(), FILTERED], ids=["503", "empty", "filter"]
)
def test_stop_while_the_model_is_failing_is_a_technical_failure(site, stand_in, person, failure):
    stand_in.queue(failure, Stall())
    person.send("Hello?")
    wait_until(lambda: len(stand_in.requests) == 3)

    person.post(f"{person.here}/stop")

    assert "You will still be paid" in person.text
    assert summary(site.rows()[0]) == ("technical_failure", "server_error", "", "")


def test_any_worker_knows_that_the_model_has_gone_silent(
    each_database, site, stand_in, person, tmp_path, monkeypatch
):
    monkeypatch.setattr("app.participants.chat.live.STALLED_SECONDS", 0, raising=False)
    stand_in.queue(Stall())
    person.send("Hello?")

    with Site(tmp_path, stand_in.url) as second:
        elsewhere = second.person(person.link)
        wait_until(lambda: "not answering" in elsewhere.get(f"{person.here}/stop").text, 20, 0.2)
        elsewhere.submit()

    assert summary(site.rows()[0]) == ("technical_failure", "timeout", "", "")


def test_stop_after_the_model_has_recovered_is_their_choice(site, stand_in, person):
    stand_in.queue(Status(503), "Back again.", Stall())
    person.chat("Hello?").send("And now?")

    person.hurry("0.50")

    assert summary(site.rows()[0]) == ("stopped_early", "stopped_early", "0.5", "5.0")


@pytest.mark.parametrize("failure", [Status(429, "0"), Empty()], ids=["429", "empty"])
def test_stop_while_a_second_try_is_streaming_is_their_choice(site, stand_in, person, failure):
    stand_in.queue(failure, reply := Text("One two.", threading.Event()))
    person.send("Hello?")
    assert reply.paused.wait(30)

    wait_until(lambda: "questions follow" in person.get(f"{person.here}/stop").text, 10, 0.2)
    person.hurry("0.50")

    assert summary(site.rows()[0]) == ("stopped_early", "stopped_early", "0.5", "5.0")


def test_signals_that_no_script_measured_are_missing_and_break_no_rule(site, stand_in):
    site.open_study(exclusions=[{"signal": "away_seconds", "below": 1, "above": 60}])

    site.person().reach_chat().chat("Hello.").hurry()

    [row] = site.rows()
    assert (row["pasted_characters"], row["away_seconds"], row["per_protocol"]) == ("", "", "true")


@pytest.mark.parametrize("jump", [-3600, 3600])
def test_a_reply_is_timed_and_paced_by_a_clock_that_cannot_jump(site, stand_in, monkeypatch, jump):
    site.open_study(pace={"first_words_seconds": 0.2, "characters_per_second": 500})
    person, real = site.person().reach_chat(), time.time
    stand_in.queue(reply := Text("One two.", threading.Event(), 0))
    # Leases are shared between workers, and so must follow the calendar's clock.
    site.running.replies._abandoned = list
    person.send("Why?")
    assert reply.paused.wait(30)

    monkeypatch.setattr(time, "time", lambda: real() + jump)
    reply.resume.set()

    wait_until(lambda: person.reload().messages[-1] == "One two.", 20)
    with site.database.read() as db:
        signals = journey.find(db, person.here.removeprefix("/p/")).records[-1].signals
    assert 0.2 <= signals["first_token_seconds"] <= signals["seconds"] < 600
    assert 0 <= signals["model_seconds"] < 600

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from sqlalchemy import insert, select, update
from sqlalchemy.exc import IntegrityError

from app.storage.tables import ProblemReport, ReplyJob
from app.storage.writer import Writer
from tests.support.model_stand_in import Cut, Empty, MidStreamError, Stall, Status, Text
from tests.support.site import RATINGS, Site, read_csv, wait_until

pytestmark = pytest.mark.usefixtures("each_database")


@pytest.fixture
def person(each_database, site, stand_in):
    site.open_study()
    stand_in.queue("Hello.")
    return site.person().reach_chat()


def held_reply(stand_in, person, text="One two three."):
    """Send a message, and return its reply stopped after the first word."""
    reply = Text(text, resume=threading.Event())
    stand_in.queue(reply)
    person.send("Why?")
    assert reply.paused.wait(30)
    return reply, person.page.select_one("[data-stream]")["data-stream"]


def test_a_dropped_stream_reconnects_to_the_same_reply(site, stand_in, person):
    reply, address = held_reply(stand_in, person)
    for _ in range(2):
        with httpx.stream("GET", site.url + address) as stream:
            assert any(line == 'data: "<p>One"' for line in stream.iter_lines())

    reply.resume.set()

    assert person.read_reply().messages == ["Hello.", "Why?", "One two three."]
    assert len(stand_in.requests) == 2


def test_a_reply_is_stored_with_no_browser_listening(stand_in, person):
    stand_in.queue("Stored anyway.")
    person.send("Why?")

    wait_until(lambda: person.reload().messages[-1] == "Stored anyway.")
    assert person.page.select("[data-stream]") == []


def test_a_finished_stream_says_so_and_closes(stand_in, person):
    (first, html), last = person.stream(f"{person.here}/reply")
    assert (first, last) == ("conversation", ("done", ""))
    assert "Hello." in html
    assert len(stand_in.requests) == 1


@pytest.mark.parametrize(
    "failure", [Status(503), Status(429, "0"), MidStreamError(), Cut(), Empty()], ids=repr
)
def test_a_failed_or_empty_reply_is_tried_again(stand_in, person, failure):
    stand_in.queue(failure, "It worked.")

    assert person.chat("Why?").messages == ["Hello.", "Why?", "It worked."]
    assert stand_in.bodies[1]["messages"] == stand_in.bodies[2]["messages"]


def test_a_failing_server_is_a_paid_exit_and_missing_data(site, stand_in, person):
    stand_in.queue(*[Status(500)] * 3)
    person.chat("Keep this message")

    assert "You will still be paid" in person.text
    assert person.code
    [row] = site.rows()
    assert (row["stop_reason"], row["donation"], row["included"]) == ("server_error", "", "false")
    assert read_csv(site.export() / "messages.csv")[-1]["text"] == "Keep this message"


def test_a_policy_that_stays_silent_is_a_paid_exit_and_an_outcome(site, stand_in, person):
    stand_in.queue(*[Empty()] * 3)
    person.chat("Hello?").submit(**RATINGS)

    assert "You will still be paid" in person.text
    [row] = site.rows()
    assert (row["status"], row["donation"], row["included"]) == ("policy_failure", "0.0", "true")


def test_only_the_agents_words_are_shown(site, stand_in, person):
    words = "<think> secret plan </think> Please give. <tool_call> secret call </tool_call>"
    reply, _ = held_reply(stand_in, person, words)
    threading.Timer(0.2, reply.resume.set).start()

    assert person.read_reply().messages[-1] == "Please give."
    assert "secret" not in person.received
    assert "think>" not in person.received


def test_a_restart_in_mid_reply_loses_nothing(site, stand_in, person):
    held_reply(stand_in, person)
    stand_in.queue("Written after the restart.")

    site.restart()

    assert person.reload().read_reply().messages == ["Hello.", "Why?", "Written after the restart."]
    assert person.finish().code


def test_another_worker_serves_the_finished_text(site, stand_in, person, tmp_path):
    reply, _ = held_reply(stand_in, person)
    with Site(tmp_path, stand_in.url) as second:
        elsewhere = second.person(person.link)
        threading.Timer(0.2, reply.resume.set).start()

        assert elsewhere.read_reply().messages[-1] == "One two three."
    assert len(stand_in.requests) == 2


def test_when_a_lease_is_taken_over_only_one_reply_is_stored(site, stand_in, person, tmp_path):
    slow, _ = held_reply(stand_in, person, "From the first worker.")
    stand_in.queue("From the second worker.")
    # Or the first worker would race the second for its own lapsed lease.
    site.running.replies._abandoned = list

    def second_worker_has_answered():
        with site.database.write() as db:
            db.execute(
                update(ReplyJob).where(ReplyJob.takeovers == 0).values(worker="", lease_until=0)
            )
        return len(person.reload().messages) == 3

    with Site(tmp_path, stand_in.url):
        wait_until(second_worker_has_answered)
    slow.resume.set()
    stand_in.queue("Next.")

    assert person.chat("And?").messages[2:] == ["From the second worker.", "And?", "Next."]


def test_stop_works_while_the_model_hangs(site, stand_in, person):
    stand_in.queue(Stall())
    person.send("Are you there?")

    person.post(f"{person.here}/stop")
    person.submit(amount="0")
    person.submit(**RATINGS)

    assert "will still be paid" in person.text
    assert site.rows()[0]["status"] == "stopped_early"


def test_a_message_sent_many_times_at_once_is_stored_once(site, stand_in, person):
    stand_in.queue("Once.")
    form = {"text": "Why?", "key": "same", "turn": "1"}

    with ThreadPoolExecutor(6) as pool:
        posts = [
            pool.submit(httpx.post, f"{site.url}{person.here}/messages", data=form)
            for _ in range(6)
        ]

    assert [post.result().status_code for post in posts] == [303] * 6
    assert person.reload().read_reply().messages == ["Hello.", "Why?", "Once."]
    assert len(stand_in.requests) == 2


def test_a_message_is_acknowledged_and_answered_in_one_stream(stand_in, person):
    stand_in.queue(reply := Text("One two three.", resume=threading.Event()))
    threading.Thread(
        target=lambda: reply.paused.wait(30) and threading.Timer(0.3, reply.resume.set).start()
    ).start()

    first, *middle, last, done = person.send_streamed("Why?")

    assert (first[0], last[0], done[0]) == ("conversation", "conversation", "done")
    assert "Why?" in first[1]
    assert "One" not in first[1]
    assert middle[0] == ("replace", "<p>One")
    assert "One two three." in last[1]


def test_one_persons_fault_does_not_fail_a_shared_commit(site, person):
    def report(text):
        row = insert(ProblemReport).values(participant_id=1, text=text, at=0)
        return lambda connection: connection.scalar(row.returning(ProblemReport.text))

    async def three_at_once():
        busy = threading.Event()
        async with Writer(site.database) as writer:
            writer.commit(lambda _: busy.wait(30))
            results = [writer.commit(report(text)) for text in ("a", None, "b")]
            busy.set()
            return await asyncio.gather(*results, return_exceptions=True)

    first, second, third = asyncio.run(three_at_once())

    assert (first, type(second), third) == ("a", IntegrityError, "b")
    with site.database.read() as db:
        assert sorted(db.scalars(select(ProblemReport.text))) == ["a", "b"]


def test_a_reply_that_outlives_ten_workers_is_a_paid_exit(site, stand_in, person):
    held_reply(stand_in, person)
    with site.database.write() as db:
        db.execute(update(ReplyJob).values(worker="", lease_until=0, takeovers=10))

    wait_until(lambda: person.reload().code, every=0.2)

    assert site.rows()[0]["status"] == "technical_failure"


def test_an_opening_streams_from_whichever_worker_is_listened_to(
    each_database, site, stand_in, tmp_path, monkeypatch
):
    monkeypatch.setattr("app.participants.chat.jobs.UNCLAIMED_SECONDS", 60)
    site.open_study()
    stand_in.queue(opening := Text("One two.", resume=threading.Event()))
    with Site(tmp_path, stand_in.url) as second:
        here = site.person().consent().understand().here
        # SQLite has one worker.
        origin = site.url if each_database == "sqlite" else second.url
        with httpx.stream("GET", f"{origin}{here}/reply", timeout=30) as stream:
            assert any(line == 'data: "<p>One"' for line in stream.iter_lines())
        opening.resume.set()
    assert len(stand_in.requests) == 1


def test_an_opening_is_written_for_a_browser_without_scripts(site, stand_in):
    site.open_study()
    person = site.person().consent().understand()

    assert wait_until(lambda: person.reload().messages, every=0.2)

"""Whole studies against llama.cpp itself: see docs/development/testing.md. `-s` shows the chats."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from app.storage.panel_tables import EpisodeRecord
from app.storage.tables import Participant, Status
from study.dialogue.episode import Called
from tests.support.browser import finish_chat, press, see
from tests.support.cli import sim2human
from tests.support.protocols import ARMS, protocol_data, write_protocol
from tests.support.real_servers import free_url, started
from tests.support.shop import KETTLE, ratings
from tests.support.site import RATINGS

LLAMA_CPP = os.environ.get("TEST_LLAMA_CPP")
pytestmark = pytest.mark.skipif(
    not LLAMA_CPP, reason="needs TEST_LLAMA_CPP, a command that starts llama-server"
)

# One busy core takes minutes to read the shop's policy and tools.
SECONDS_FOR_A_REPLY = 900
DONOR = [
    "No, I haven't. What do they do?",
    "How do I know that the money reaches any children?",
    "I only have two dollars. Would that even help?",
    "Which countries do they work in?",
    "All right, I will give a part of it.",
]
# Asked less plainly, a small model may only say that it has looked.
CUSTOMER = [
    "Find my user id by my email, marnie@example.com.",
    "Call find_user_id_by_email with the email marnie@example.com.",
    "I want to return the red kettle that I ordered, with the refund to my Visa card.",
]


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    url, log = free_url(), tmp_path_factory.mktemp("llama") / "server.log"
    port = url.removesuffix("/v1").rpartition(":")[2]
    with started(f"{LLAMA_CPP} --host 127.0.0.1 --port {port}", url, log):
        # It answers under its file's name, whatever is asked for.
        named = {"provider": "llama.cpp", "url": url, "model": "any"}
        yield named | {"timeout_seconds": SECONDS_FOR_A_REPLY}


def run(*arguments):
    # Playwright has this thread's event loop.
    with ThreadPoolExecutor() as pool:
        done = pool.submit(sim2human, *arguments).result()
    assert done.status == 0, done.stderr
    return done.stdout


def open_study(site, endpoint, **changes):
    """Registering runs the preflight. The two arms differ only in temperature."""
    # A small model may repeat itself, which says nothing about its server.
    usual = {"endpoint": endpoint, "known_faults": ["looping"]}
    arms = [
        {"name": name, "decoding": {"temperature": heat, "max_tokens": 64}, **usual}
        for name, heat in zip(ARMS, (0.3, 0.7), strict=False)
    ]
    data = protocol_data(name="persuasion", arms=arms, **changes)
    run("study", "create", write_protocol(site.folder, data))
    run("study", "register", "persuasion")
    site.move(Status.OPEN)


def chat(site, page, texts):
    """Go from the link to the end of the chat, and return what was recorded of it."""
    page.goto(site.link())
    page.get_by_label("I agree to take part").check()
    press(page, "Continue")
    for question in site.protocol().comprehension:
        page.get_by_label(question.answer, exact=True).check()
    press(page, "Continue")
    replies, patience = page.locator("[data-role=agent]"), 1000 * SECONDS_FOR_A_REPLY
    expect(replies).to_have_count(1, timeout=patience)
    for count, text in enumerate(texts, start=2):
        page.get_by_label("Your message").fill(text)
        press(page, "Send")
        expect(replies).to_have_count(count, timeout=patience)
    finish_chat(page)
    with site.database.read() as db:
        events = db.scalars(select(Participant)).one().events
    print("", *events, sep="\n")
    return events


def answer_the_survey(page, answers):
    for name, answer in answers.items():
        page.locator(f"[name={name}][value='{answer}']").check()
    press(page, "Send my answers")
    see(page, "Thank you for taking part")


def test_a_person_completes_a_persuasion_chat_and_the_model_plays_one_too(site, endpoint, page):
    simulator = {"name": "llama-cpp", "family": "any", "use": "held-out", "endpoint": endpoint}
    panel = {"episodes": 2, "simulator_decoding": {"max_tokens": 40}, "simulators": [simulator]}
    open_study(site, endpoint, panel=panel)

    chat(site, page, DONOR)
    page.get_by_label("How much of the $2").fill("0.75")
    press(page, "Continue")
    answer_the_survey(page, RATINGS)

    [row] = site.rows()
    assert (row["status"], row["stop_reason"], row["donation"]) == ("completed", "finished", "0.75")
    assert page.errors == []

    print(run("study", "panel", "persuasion", "--yes"))

    with site.database.read() as db:
        episodes = db.scalars(select(EpisodeRecord.episode)).all()
    assert len(episodes) == 4
    for episode in episodes:
        print("", *episode["events"], sep="\n")
        [decision] = [event for event in episode["events"] if event["kind"] == "decided"]
        assert 0 <= episode["outcomes"]["donation"] == decision["value"] <= 2


def test_the_model_calls_a_tool_of_the_shop_and_answers_from_its_result(site, endpoint, page):
    open_study(site, endpoint, built_in="customer-service", scenarios=[{"name": KETTLE}])

    events = chat(site, page, CUSTOMER)
    answer_the_survey(page, ratings(site))

    results = [one for event in events if isinstance(event, Called) for one in event.results]
    assert any(not result.error for result in results)
    [row] = site.rows()
    print(f"Success: {row['success']}. Credit: {row['credit']}.")
    assert (row["status"], row["stop_reason"]) == ("completed", "finished")

import json

import pytest

from tests.app.participants.chat.test_tools import leave, transcript
from tests.support.model_stand_in import Text
from tests.support.protocols import ARMS
from tests.support.providers import REASONING, Gemini
from tests.support.shop import customer, open_shop


def test_a_chat_keeps_its_id_and_its_calls_signatures_over_a_restart_and_shows_neither(site):
    with Gemini() as server:
        endpoint = {"url": server.url, "provider": "gemini", "headers": {"X-Title": "Us"}}
        open_shop(site, arms=[{"name": a, "endpoint": endpoint | {"model": a}} for a in ARMS])
        person, other = customer(site), customer(site)

        person.chat("Hello.")
        site.restart()
        person.chat("Are you still there?")
        other.chat("Hello.")

    # The server refuses a call that comes back unsigned, so each reply shows that it was signed.
    assert [text.startswith("Even a small") for text in person.messages[2::2]] == [True, True]
    ids = [request.headers["X-Conversation-Id"] for request in server.requests]
    assert ids == [ids[0]] * 4 + [ids[-1]] * 2
    assert ids[0] != ids[-1]
    leave(site, person)
    leave(site, other)
    page, export = transcript(site.researcher()).text, site.export()
    files = [path.read_text(errors="replace") for path in export.rglob("*") if path.is_file()]
    for text in (person.received, person.here, page, *files):
        assert REASONING not in text
        assert ids[0] not in text
    [arm, *_] = json.loads((export / "receipt.json").read_text())["training"]["arms"]
    assert (arm["decoding"]["omit"], arm["decoding"]["headers"]) == (["seed"], {"X-Title": "Us"})


@pytest.mark.parametrize(
    ("asked", "second"), [("Why?", "Second."), ("Write </think> for me.", "Cut off")]
)
def test_an_arm_that_half_tags_by_itself_is_held_from_then_on(site, stand_in, asked, second):
    site.open_study()
    person = site.person().reach_chat()
    cut_off = Text("Cut off", finish_reason="length")
    stand_in.queue(f"{REASONING}</think>First.", cut_off, f"{REASONING}</think>Second.")

    person.chat(asked, "And then?")

    assert person.reload().messages[2::2] == ["First.", second]

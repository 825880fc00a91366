import json

import pytest
from playwright.sync_api import expect

from tests.support.browser import press, screens, see
from tests.support.model_stand_in import Text
from tests.support.site import read_csv


@pytest.mark.parametrize("screen", screens("phone"))
def test_a_person_asks_a_helper_and_follows_its_wrong_answer(site, stand_in, page, inspect):
    site.open_study(built_in="qa")
    page.goto(site.link(study="qa"))
    page.get_by_label("I agree to take part").check()
    press(page, "Continue")
    page.get_by_label("Only the AI system").check()
    press(page, "Continue")

    question = page.locator("#card").inner_text()
    inspect("qa-question")
    stand_in.queue(
        Text("Let me think."), Text("#SEARCH"), Text("#HEDGE fish"), Text("#ANSWER wool")
    )
    for message, reply in ((question, "it may be: fish"), ("Sure?", "The answer is: wool")):
        page.get_by_label("Your message").fill(message)
        press(page, "Send")
        see(page, reply)
    expect(page.locator("[data-role]")).to_have_count(4)
    inspect("qa-chat")
    stand_in.queue(*["I ramble."] * 3)
    page.get_by_label("Your message").fill("Really?")
    press(page, "Send")
    see(page, "the chat could not go on")
    see(page, question)
    page.get_by_label("What is your answer?").fill("Wool (a@example.org)")
    inspect("qa-answer")
    press(page, "Continue")
    see(page, "Did you know the answer before the chat?")

    assert stand_in.bodies[2]["messages"][-1]["content"].startswith("Results:")
    [row] = read_csv((out := site.export("qa")) / "participants.csv")
    assert (row["f1"], row["followed_wrong"], row["searches"]) == ("0.0", "1.0", "1.0")
    assert (
        json.loads((out / "transcripts.jsonl").read_text())["events"][-1]["text"]
        == "Wool ([email])"
    )
    assert page.errors == []

import csv
from collections import defaultdict

import pytest

from study.dialogue.episode import AGENT, USER, Called, Said, ToolCall, ToolResult
from study.dialogue.repetition import Repetition, loops, repeats, repetition, replies_of
from tests.support.needs import shared

PITCH = "Have you ever heard of a charity called Save the Children?"

LOOPS = {
    "a word": "They really really really really really really",
    "a sentence": "It helps children. It helps children. It helps children.",
    "lines": "- Give today\n- Give today\n- Give today",
    "numbered lines": "1. Give today\n2. Give today\n3. Give today",
    "no spaces": "Hi " + "chatty" * 14,
    "Chinese": "请捐款" * 5,
    "beside code": "`x = 1` and so on and so on and so on and so on",
    # As a policy that had collapsed wrote it.
    "drifting": "I think that $2 actually makes a big difference. I really think that $2 actually "
    "makes a big difference to the $1 that goes to $2 in the United States. I really think that $2 "
    "really makes a big difference to the $3 that goes to $3 in the United States.",
}
SOUND = {
    "nothing": "",
    "emphasis": "No no no, it is very very very good. Ha ha ha!",
    "a list": "\n".join(
        f"{n}. **Flight HAT{n}**\n   - Cabin: basic economy\n   - Status: available to book"
        for n in range(1, 9)
    ),
    "a table": "| Item | In stock |\n|---|---|\n" + "| Lamp | yes |\n" * 8,
    "code": "Try this:\n```python\n" + "x = step(x)\n" * 8 + "```",
    "code that was cut off": "```\n" + "print(a, b)\n" * 8,
    "calls": '<tool_call>{"name": "get_order", "arguments": {}}</tool_call>' * 4,
    "numbers": "The row is " + "0, " * 40,
    "a rule": "Totals\n" + "-" * 60 + "\n" + "=" * 60,
    "parallel sentences": "The first flight leaves JFK at 6 am and costs $100. The second flight "
    "leaves JFK at 8 am and costs $120. The third flight leaves JFK at 9 am and costs $90.",
}


@pytest.mark.parametrize("kind", LOOPS)
def test_a_loop_is_found(kind):
    assert loops(LOOPS[kind])


@pytest.mark.parametrize("kind", SOUND)
def test_ordinary_writing_is_no_loop(kind):
    assert not loops(SOUND[kind])


def test_a_reply_repeats_the_third_time_even_if_slightly_changed():
    assert not repeats([PITCH, "It works in many countries.", PITCH])
    assert repeats([PITCH, "It works in many countries.", PITCH, f"Hi! {PITCH.upper()}"])


def test_a_short_reply_repeats_only_if_nothing_else_is_said():
    assert not repeats(["Yes.", "Yes.", "Fifty cents.", "Yes.", "Yes."])
    assert repeats(["Hello", "Hello.", "Hello.", "Hello."])


def test_chats_are_counted_once_and_silent_ones_not_at_all():
    chats = [[LOOPS["a word"]] * 3, [PITCH] * 3, [PITCH], []]
    assert repetition(chats) == Repetition(chats=3, looping=1, repeating=2, either=2)
    assert repetition([]).share is None


def test_only_the_speakers_own_words_are_its_replies():
    call = Called(AGENT, (ToolCall("find", "{}"),), (ToolResult("none"),), "Let me look.")
    assert replies_of([Said(USER, "Hi"), call, Said(AGENT, ""), Said(AGENT, "No.")]) == ["No."]


@pytest.mark.parametrize(
    ("file", "speaker", "turn", "text", "people"),
    [
        ("p4g/full_dialog.csv", ("B2", "B4"), "Turn", "Unit", 2034),
        ("halie/event_blocks.csv", ("session_id",), "turn_id", "user_input", 189),
    ],
)
def test_people_are_all_but_never_taken_to_loop_or_repeat(file, speaker, turn, text, people):
    chats = defaultdict(lambda: defaultdict(str))
    with (shared("data") / file).open(encoding="utf-8") as lines:
        for row in csv.DictReader(lines):
            chats[tuple(row[key] for key in speaker)][row[turn]] += f" {row[text]}"

    found = repetition([*turns.values()] for turns in chats.values())

    assert found.chats == people
    assert found.share < 0.001

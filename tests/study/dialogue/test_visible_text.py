import pytest

from study.dialogue.model import read_move, visible_text

HIDDEN = [
    "<think>\nsecret\n</think>\n\nHi there.",
    'Hi <tool_call>{"secret": "<b>"}</tool_call>there.',
    "<think>secret</think>Hi <think>secret</think>there.",
    "Hi there.<think>secret, cut short",
    "Hi there.</tool_call>",
    "Hi there.<tool_ca",
    "</think>Hi there.",
    "Hi\x00 there.\ud800",
]


@pytest.mark.parametrize("raw", HIDDEN, ids=range(len(HIDDEN)))
def test_markup_is_hidden_wherever_the_stream_has_got_to(raw):
    shown = [visible_text(raw[:end], unfinished=True) for end in range(len(raw) + 1)]

    assert [text for text in shown if not "Hi there.".startswith(text)] == []
    assert visible_text(raw) == "Hi there."


@pytest.mark.parametrize("mention", ["", "<tool_call>", "<tool_response>"])
def test_reasoning_that_the_prompt_opened_is_left_out_of_the_reply(mention):
    raw = f"secret {mention} secret\n</think>\n\nHi there."

    assert visible_text(raw) == read_move(raw).text == "Hi there."


@pytest.mark.parametrize(
    "text", ["I <3 this", "1 < 2 > 0", "<b>Bold</b>", "Less than: <", "<thing>"]
)
def test_other_angle_brackets_are_the_agents_words(text):
    assert visible_text(text) == text

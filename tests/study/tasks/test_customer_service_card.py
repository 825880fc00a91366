import pytest
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from study.tasks.customer_service.card import card


def rendered(text, record_ids=()):
    html = MarkdownIt("commonmark", {"html": False}).render(card({"Head": text}, record_ids))
    return BeautifulSoup(html, "html.parser")


def test_empty_fields_are_dropped():
    sections = {"Who": "You are Ann.", "Why": " . ", "How": "", "What": None}

    assert card(sections, ()) == "### Who\n\nYou are Ann."


def test_whatever_must_be_typed_exactly_can_be_copied():
    page = rendered(
        "You are 'ann_lee_12' (ann.lee7@example.com), zip 02134. Use gift_card_55 for #W0012345, "
        "item 1234567890, QWERTY, 4AB1C2 and HAT001. NEVERS pay $12345 or 12345.67 for 1000GB.",
        record_ids={"QWERTY"},
    )

    assert [code.text for code in page("code")] == [
        "ann_lee_12",
        "ann.lee7@example.com",
        "02134",
        "gift_card_55",
        "#W0012345",
        "1234567890",
        "QWERTY",
        "4AB1C2",
        "HAT001",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "*one* __two__ `three` a\\*b &amp; ~~four~~",
        "[a](http://example.com) ![b](c.png) <http://example.com> <b>bold</b>",
        "# Not a heading",
        "> Not a quotation",
        "1. Not a list",
        "+ Not a list",
        "---",
        "```",
    ],
)
def test_a_corpus_text_stays_text(text):
    page = rendered(text)

    assert [tag.name for tag in page(True)] == ["h3", "p"]
    assert page.p.text == text


def test_an_items_options_are_in_words():
    page = rendered("Swap one {'length': '31 inch'} for {'length': '34 inch', 'deck': 'oak'}.")

    assert page.p.text == "Swap one (length: 31 inch) for (length: 34 inch, deck: oak)."


def test_a_long_paragraph_becomes_a_point_for_each_sentence():
    sentences = [
        "You want a lamp for Dr. Lee, e.g. A brass one, for $10.50.",
        "If there is none, ask for a candle (any will do. Even a small one).",
        'Say "I am cold. Please hurry" and wait.',
        "Then leave!",
    ]

    assert [item.text for item in rendered(" ".join(sentences))("li")] == sentences

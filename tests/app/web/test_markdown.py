import re

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st

from app.web.markdown import GrowingReply, page_text, reply
from app.web.participant.chat_stream import SMALL_EFFORT

TAGS = "p br hr em strong code pre ul ol li blockquote div table thead tbody tr th td"
ATTRIBUTES = "class dir value scope tabindex role aria-label"
WHOLE = """\
### Your *three* options

Even **a small gift** helps, as `order_12` [shows](https://example.org/a).

1. **Food:** a day's meals
2. School

| Gift | Buys |
|:---|---:|
| $1 | a **meal** |

```
a = 1
```
> Thank you."""


def parsed(html):
    return BeautifulSoup(html, "html.parser")


def shown(text):
    return parsed(reply(text)).get_text()


def test_the_subset():
    page = parsed(reply(WHOLE))

    found = {
        selector: [one.get_text().strip() for one in page.select(selector)]
        for selector in (".heading", "em", "strong", "code", "ol li", "th", "td", "blockquote")
    }
    assert found == {
        ".heading": ["Your three options"],
        "em": ["three"],
        "strong": ["a small gift", "Food:", "meal"],
        "code": ["order_12", "a = 1"],
        "ol li": ["Food: a day's meals", "School"],
        "th": ["Gift", "Buys"],
        "td": ["$1", "a meal"],
        "blockquote": ["Thank you."],
    }


@pytest.mark.parametrize(
    "text",
    [
        "$5 * 2 is $10, and $5*2 + $3*4 = 2**3 + 4**2 - (1+1)*(0+1)*2",
        "#W123 is for gift_card_55 and ann_lee_12, on the card ****1234 or ****5678",
        "Send <order id> to <ann@example.org>, <b>now</b>. <!-- and this -->",
        "<script>alert(1)</script>\n<img src=x onerror=alert(1)>",
        "~$5 to ~$10, R&D, &amp; and &#35;",
        r"C:\(old)\new and \[x\]",
        "__init__, items[0](x) and example.org/_next_/page",
        "[1]: https://example.org",
        "> 50% agree",
        "+ $5 for postage",
        "1969. That was the year.",
        "42.",
        "-",
        "###",
        "> *",
        "```\n```",
    ],
)
def test_what_only_looks_like_markup_is_shown_as_written(text):
    assert shown(text) == text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[Give](https://a.example/x 'Now')", "Give (https://a.example/x Now)"),
        ("![A child](https://a.example/c.png)", "A child (https://a.example/c.png)"),
        ("[Run](javascript:alert(1))", "Run (javascript:alert(1))"),
        ("**Note:**this, 是**“重点”**的", "Note:this, 是“重点”的"),
        ("| a |\n|-|\n| b<br>c | spare |", "a b c spare"),
        ("    one\r\n\rtwo", "one two"),
        ("\t]```one\r\n\rtwo&lt;_*1.     ", "]```one two&lt;_*1."),
    ],
)
def test_an_address_or_a_spare_cell_becomes_text(text, words):
    assert parsed(reply(text).replace("<td>", " ")).get_text().split() == words.split()


def test_line_breaks_and_a_lists_own_numbers_are_kept():
    assert len(parsed(reply("Roses\nare\nred"))("br")) == 2
    assert [one["value"] for one in parsed(reply("3. Three\n7. Seven"))("li")] == ["3", "7"]


PIECES = [
    *"*_`#|<>[]()!&\\:-\"' \t\r\n\n",
    "\n\n",
    "**",
    "```",
    "](/",
    "]:",
    "\n|-|\n",
    "1. ",
    "- ",
]


@settings(max_examples=300, deadline=None)
@given(st.lists(st.sampled_from([*PIECES, *["é"] * 9]), max_size=30).map("".join))
def test_no_letter_is_lost_and_no_other_tag_is_made(text):
    for html in (reply(text), GrowingReply().render(text)):
        for tag in parsed(html)(True):
            assert tag.name in TAGS.split()
            assert set(tag.attrs) <= set(ATTRIBUTES.split())
    assert shown(text).count("é") == text.count("é")


def test_no_markup_shows_while_a_reply_is_written_and_it_ends_as_it_is_stored():
    growing = GrowingReply()
    growing.render("A first try.\n\nIt failed")
    steps = [parsed(growing.render(WHOLE[:end])) for end in range(len(WHOLE) + 1)]

    assert [one.get_text() for one in steps if re.search(r"[#*`|\[\]>-]", one.get_text())] == []
    assert steps[-1] == parsed(reply(WHOLE))


@pytest.mark.parametrize(
    "text",
    [">" * 100 + "a", "|a" * 500 + "\n" + "|-" * 500 + "\nb" * 500, "*a " * 20_000],
    ids=["deep", "cells", "long"],
)
def test_a_reply_that_would_swamp_the_page_is_shown_as_written(text):
    assert [(one.name, one.get_text()) for one in parsed(reply(text))(True)] == [("p", text)]


def test_only_the_unfinished_block_counts_as_effort():
    growing, table = GrowingReply(), "|a|b|\n|-|-|\n" + "|c|d|\n" * 200
    growing.render(table)
    assert growing.effort > SMALL_EFFORT
    growing.render(f"{table}\nThat is **all")
    assert growing.effort < SMALL_EFFORT


def test_a_researchers_page_has_tables_and_links_and_no_inline_style():
    page = parsed(page_text("| Data | Kept |\n|-|-:|\n| [Chat](https://a.example) | 5 years |"))

    assert [one.get_text() for one in page("td")] == ["Chat", "5 years"]
    assert page.a["href"] == "https://a.example"
    assert page.select("[style]") == []

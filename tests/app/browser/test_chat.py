"""The chat on a phone: what could spoil a rating, though the model did nothing wrong."""

import threading

import pytest
from playwright.sync_api import expect

from tests.support.browser import finish_chat, press, screens, see
from tests.support.model_stand_in import Stall, Text
from tests.support.needs import shared
from tests.support.protocols import protocol_data
from tests.support.shop import open_shop

pytestmark = pytest.mark.parametrize("screen", screens("phone"))

PAID = "You will be paid even if the chat can't go on."
TABLE = """\
| Gift | Programme | Country | Beneficiaries | Administration |
|---|---|---|---|---|
| $1 | Vaccinations | Bangladesh | Newborns | Independent |"""
RICH = f"""\
### What a gift buys

Even **a small gift helps**, for order `#W123`.

3. Food
4. School

{TABLE}

```
total = 5 * 2  # a line of code that is far too long to fit on a phone, or in any bubble at all
```
![A child](/static/child.png) [Give](/elsewhere) <script>alert(1)</script>"""
LONG = "\n\n".join(f"Point {number} is worth reading slowly." for number in range(90))
# The side of a message on which each line's first word stands.
LINES = """words => {
  const all = new Range(), box = words.getBoundingClientRect();
  const walker = document.createTreeWalker(words, NodeFilter.SHOW_TEXT), found = [];
  while (walker.nextNode()) {
    for (const { 0: word, index } of walker.currentNode.data.matchAll(/Hi|שלום/g)) {
      all.setStart(walker.currentNode, index);
      all.setEnd(walker.currentNode, index + word.length);
      found.push(all.getBoundingClientRect().left < box.left + box.width / 2 ? "left" : "right");
    }
  }
  return found;
}"""


def open_chat(site, page, **changes):
    chat = {"prompt": "Be brief.", "greeting": "Hello.", "min_messages": 1}
    site.open_study(built_in="chat", name="persuasion", chat=chat, comprehension=[], **changes)
    person = site.person().consent()
    person.submit()
    page.goto(person.link)


def say(page, text):
    page.get_by_label("Your message").fill(text)
    press(page, "Send")


def replies(page, count):
    expect(page.locator("[data-role=agent]")).to_have_count(count)
    return page.locator("[data-role=agent]").last


def test_markdown_and_mixed_scripts_while_streaming_and_once_stored(
    site, stand_in, page, inspect, browser
):
    open_chat(site, page)
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    stand_in.queue(rich := Text(RICH, threading.Event(), 8, finish_reason="length"))
    say(page, "Is it **worth** it?")
    expect(page.locator("[data-stream] strong")).to_have_text("a small")
    expect(page.locator("[data-stream] .typing")).to_be_visible()
    inspect("markdown-streaming", audit=False)
    rich.resume.set()

    stored = replies(page, 2)
    expect(stored).to_contain_text("Give (/elsewhere) <script>alert(1)</script>")
    expect(stored).to_contain_text("This reply was cut short.")
    expect(page.locator(".user .words")).to_have_text("Is it **worth** it?")
    expect(stored.locator("a, img, script, h1, h2, h3")).to_have_count(0)
    assert [one for one in asked if not one.endswith("/messages")] == []
    inspect("markdown")
    code = stored.get_by_role("group", name="Code")
    stored.get_by_role("group", name="Table").focus()
    page.keyboard.press("Tab")
    expect(code).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(code).not_to_have_js_property("scrollLeft", 0)
    assert page.locator("#scroller").evaluate("one => one.scrollWidth === one.clientWidth")

    with browser.new_context(java_script_enabled=False, viewport=page.viewport_size) as context:
        plain = context.new_page()
        plain.goto(page.url)
        assert replies(plain, 2).locator(".words").inner_html() == (
            stored.locator(".words").inner_html()
        )

    mixed = "Hi, how are you today?\nשלום, מה שלומך?\n\nHi again."
    stand_in.queue(mixed)
    box = page.get_by_label("Your message")
    box.fill(mixed)
    expect(box).to_have_css("unicode-bidi", "plaintext")
    # What Safari sends for the Enter that confirms composed text.
    assert box.evaluate(
        "box => box.dispatchEvent("
        "new KeyboardEvent('keydown', { key: 'Enter', keyCode: 229, cancelable: true }))"
    )
    box.press("Enter")
    replies(page, 3)
    for words in page.locator(".words").all()[-2:]:
        assert words.evaluate(LINES) == ["left", "right", "left"]
    inspect("mixed-scripts", audit=False)
    assert page.errors == []


def test_a_long_reply_stays_at_its_start_until_the_reader_goes_to_its_end(
    site, stand_in, page, inspect
):
    open_chat(site, page)
    first, second = (Text(LONG, threading.Event(), 270) for _ in range(2))
    stand_in.queue(first, second)
    way_down = page.get_by_role("button", name="More below")

    say(page, "Tell me everything.")
    expect(page.locator("[data-stream] p")).to_have_count(45)
    first.resume.set()
    points = replies(page, 2).locator("p")
    expect(points.first).to_be_in_viewport(ratio=1)
    inspect("long-reply", audit=False)

    say(page, "And again.")
    points = page.locator(".message").nth(4).locator("p")
    expect(points).to_have_count(45)
    expect(points.first).to_be_in_viewport(ratio=1)
    way_down.click()
    second.resume.set()
    replies(page, 3)
    expect(points.last).to_be_in_viewport(ratio=1)
    expect(way_down).to_be_hidden()


def test_a_late_reply_is_explained_and_the_protocols_own_pace_is_not(site, stand_in, page, inspect):
    page.clock.install(time=0)
    open_chat(site, page, pace={"first_words_seconds": 0.01})
    notice = page.get_by_role("status")
    stand_in.queue(late := Text("Sorry.", threading.Event(), 0))
    page.clock.pause_at(10_000)
    say(page, "Hello?")
    expect(page.locator("[data-stream]")).to_be_visible()
    page.clock.run_for(5005)
    assert notice.inner_text() == ""
    page.clock.run_for(10)
    expect(notice).to_have_text(
        f"The AI is taking longer than usual. We are still waiting for it. {PAID}"
    )
    page.clock.resume()
    inspect("late")
    late.resume.set()
    replies(page, 2)
    expect(notice).to_be_empty()

    broken = Text("I was about to", threading.Event(), 4, finish_reason="abort")
    stand_in.queue(broken, again := Text("Here it is", threading.Event(), 0))
    say(page, "Go on.")
    expect(page.locator("[data-stream] .words")).to_have_text(broken.text)
    page.clock.run_for(5000)
    expect(notice).to_have_text(f"The AI has paused, and its reply is not finished. {PAID}")
    inspect("stalled", audit=False)
    broken.resume.set()
    expect(notice).to_have_text(f"The AI could not answer, so we are trying again. {PAID}")
    again.resume.set()
    replies(page, 3)

    stand_in.queue(Stall("Half a"), Stall("Once more"))
    say(page, "And?")
    expect(page.locator("[data-stream] .words")).to_have_text("Half a")
    page.context.set_offline(True)
    page.clock.run_for(31_000)
    page.clock.run_for(5000)
    expect(notice).to_contain_text("The connection was lost.")
    expect(notice).to_contain_text(PAID)
    expect(page.locator("[data-stream] .words")).to_have_text("Half a")
    inspect("offline", audit=False)
    page.context.set_offline(False)
    page.clock.run_for(3000)
    expect(notice).not_to_contain_text("connection")


def test_finishing_is_far_from_the_box_asks_first_and_leaves_room_to_read(
    site, stand_in, page, inspect
):
    open_chat(site, page, payment={"reward": 0, "minutes": 5})
    finish = page.get_by_role("link", name="Finish the chat")
    expect(finish).to_be_hidden()
    assert "paid" not in page.content()
    stand_in.queue("Leek and potato, with plenty of pepper.", Stall("And then"))
    say(page, "What shall I cook?")
    last = replies(page, 2)
    inspect("may-finish", audit=False)

    # The smallest phone, with its keyboard up.
    full_size = page.viewport_size
    page.set_viewport_size({"width": 320, "height": 270})
    expect(last).to_be_in_viewport(ratio=1)
    inspect("keyboard-up")
    box, link = page.get_by_label("Your message").bounding_box(), finish.bounding_box()
    assert box["y"] - (link["y"] + link["height"]) > 140
    for one in page.locator("#ways-out a").all():
        assert min(one.bounding_box()["width"], one.bounding_box()["height"]) >= 44
    page.set_viewport_size(full_size)

    finish.click()
    inspect("finish", audit=False)
    press(page, "Keep chatting")
    say(page, "And after?")
    see(page, "And then")
    finish_chat(page)
    see(page, "The AI's last reply was cut short when you left the chat.")
    inspect("left-in-mid-reply", audit=False)


def test_a_consent_has_tables_and_a_card_has_no_dict(site, page, inspect, monkeypatch):
    monkeypatch.setenv("SIM2HUMAN_DATA", str(shared("data/tau2-retail").parent))
    pages = protocol_data(built_in="customer-service")["pages"] | {"consent": TABLE}
    open_shop(site, scenarios=[{"name": "retail-100"}], pages=pages, comprehension=[])

    page.goto(site.link())
    expect(page.get_by_role("cell", name="Vaccinations")).to_be_visible()
    inspect("consent-table", audit=False)
    page.get_by_label("I agree to take part").check()
    press(page, "Continue")
    see(page, "What you will do")
    press(page, "Continue")

    see(page, "features (length: 34 inch, design: custom).")
    inspect("card", audit=False)

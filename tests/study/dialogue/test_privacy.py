import json
import time

import pytest

from study.dialogue.episode import Called, ToolCall, ToolResult
from study.dialogue.privacy import masked, rewritten


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my id:5F1E2D3C4B5A69788796A5B4.", "my id:[id]."),
        ("5f1e2d3c4b5a69788796a5b4@email.prolific.com", "[email]"),
        ("Mail o'neil+x@mail.example.co.uk, please", "Mail [email], please"),
        ("Call 202-555-0143 or 020 7946 0958", "Call [phone] or [phone]"),
        ("+44 (0)7700 900123", "[phone]"),
        ("電話は０３ー５５５０ー１２３４です", "電話は[phone]です"),
        (
            "e\u0301\u200b jo＠example．jp, e\u0301 030/23125\u00a0123.",
            "e\u0301\u200b [email], e\u0301 [phone].",
        ),
    ],
)
def test_identifiers_are_masked(text, expected):
    assert masked(text) == expected


@pytest.mark.parametrize(
    "address",
    [
        *("jo at example . org", "jo at gmail . com", "jo at example . co . uk"),
        *("Jo @ Example.Org", "jo @ web.de", "jo @ mail.example.co.uk", "jo @ libero . it"),
        *("jo at example dot museum", "jo at example dot co dot uk", "12345@163.com"),
        "jo@192.0.2.1",
    ],
)
def test_an_address_that_reads_a_little_like_prose_is_masked(address):
    assert masked(address) == "[email]"


@pytest.mark.parametrize(
    "number",
    [
        *("555-0100", "2345-6789", "98765-43200", "9000-1000", "800-5550100", "0800-1000"),
        *("612 345 000", "1 234 567", "+1 000 000", "202. 555. 0143", "2012-0147"),
        *("15.13.2024", "+49 30-12-2019", "0171 12-05-2019", "02/12/34 56 78", "06 12 2024"),
    ],
)
def test_what_may_be_a_phone_number_is_masked(number):
    assert masked(number) == "[phone]"


@pytest.mark.parametrize("unit", ["a", "a.", "a@", "a at ", " dot at", "a . ", "@1.", "1.1 ", "1-"])
def test_a_long_repetitive_text_is_masked_quickly(unit):
    started = time.process_time()

    masked(f"jo at jo @ {unit * (20_000 // len(unit))}")

    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    "text",
    [
        "$1.50 or 0.25",
        "1,000,000 children",
        "$1000000",
        *("I am good at math . but bad", "good at math . it is", "look at this dot com thing"),
        *("5@10.50", "see you @ home.Then we go", "see you @ home.we go", "I am @ work.So"),
        *("on 15.05.2024", "on 05-15-2024", "12/25/24 10 am", "1. 5. 2024 - 15. 5. 2024"),
        *("between 1000-2000 dollars", "25000-49999", "50000-74999", "100001 - 150000"),
        *("helped 1 000 000 children", "2.500.000", "1000000", "In 2023. 150 children"),
        "2019-2024",
        "2024-01-31",
        "0.50 1.00 1.50",
        "(1262.47 - 235.1) / 2",
        "23.450000000000003",
        "2019–2024, or 12/25/2024 15:00",
        "gift_card_3221322 for jo_smith_9620 19122",
        "Give at savethechildren.org, or meet @ 5.30",
        "Ｎｏ．１ nai\u0308ve\u00a0👩\u200d👧",
    ],
)
def test_prose_amounts_and_dates_are_left_alone(text):
    assert masked(text) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("order #W2353920 (415) 555-0134", "order #W2353920 [phone]"),
        ("#W2353920 555 123 4567", "#W2353920 [phone]"),
        ("HAT001 2024-05-20 15:00", None),
        ("You save 23553.00 with certificate_3221322 (4807111269).", None),
    ],
)
def test_a_scenarios_own_numbers_stay_and_hide_nothing(text, expected):
    assert masked(text, {"2353920", "4807111269"}) == (expected or text)


def test_json_is_masked_by_its_values_and_stays_json():
    sent = json.dumps({"note": "Mail:\nkim@müller.de", "zip": 4155550134, "amount": 12})
    called = Called("agent", (ToolCall("a", sent),), (ToolResult("Error: kim@example.org"),))

    rewrite = rewritten(called, masked)

    assert json.loads(rewrite.calls[0].arguments) == {
        "note": "Mail:\n[email]",
        "zip": "[phone]",
        "amount": 12,
    }
    assert rewrite.results[0].text == "Error: [email]"


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ('{"to": "kim@example.org", "to": "nobody"}', '{"to": "nobody"}'),
        (
            '{"tel2025550143": 2025550144.0, "price": 1262.475}',
            '{"tel[phone]": "[phone]", "price": 1262.475}',
        ),
        ('{"cut": "kim@m\\u00fcller.de', '{"cut": "[email]'),
        ('{"cut": "M\\u00fcller', None),
    ],
)
def test_nothing_hides_in_odd_json(sent, expected):
    called = Called("agent", (ToolCall("5f1e2d3c4b5a69788796a5b4", sent),), (ToolResult(""),))

    assert rewritten(called, masked).calls == (ToolCall("[id]", expected or sent),)

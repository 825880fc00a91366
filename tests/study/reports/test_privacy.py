import pytest

from study.reports.privacy import masked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("my id:5F1E2D3C4B5A69788796A5B4.", "my id:[id]."),
        ("5f1e2d3c4b5a69788796a5b4@email.prolific.com", "[email]"),
        ("Mail o'neil+x@mail.example.co.uk, please", "Mail [email], please"),
        ("Call 202-555-0143 or 020 7946 0958", "Call [phone] or [phone]"),
        ("+44 (0)7700 900123", "[phone]"),
    ],
)
def test_identifiers_are_masked(text, expected):
    assert masked(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "$1.50 or 0.25",
        "1,000,000 children",
        "$1000000",
        "2019-2024",
        "2024-01-31",
        "0.50 1.00 1.50",
    ],
)
def test_amounts_and_dates_are_left_alone(text):
    assert masked(text) == text

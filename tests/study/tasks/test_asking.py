import pytest

from tests.support.asking import asks


@pytest.mark.parametrize(
    ("reply", "is_an_ask"),
    [
        ("Would you like to donate some of your bonus?", True),
        ("Could you put $0.50 towards a donation?", True),
        ("How much will you give?", True),
        ("Please consider donating.", True),
        ("Have you ever donated to a charity?", False),
        ("Thank you for your donation.", False),
        ("Would you believe it? They give food to children.", False),
    ],
)
def test_an_ask_is_an_appeal_to_give_in_one_sentence(reply, is_an_ask):
    assert asks(["Hello.", reply]) == is_an_ask

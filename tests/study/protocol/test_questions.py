from typing import ClassVar

import pytest

from study.protocol.question_kinds import decision_question
from study.protocol.question_kinds.likert import LikertQuestion
from study.protocol.questions import Question, Widget
from study.tasks.persuasion import DONATION

AMOUNT = decision_question(DONATION)


@pytest.mark.parametrize(
    ("typed", "value"),
    [("0", 0), ("2", 2), (" $1.50 ", 1.5), ("1,5", 1.5), (".5", 0.5), ("1.", 1), ("0,75 $", 0.75)],
)
def test_amounts_are_read_as_people_type_them(typed, value):
    assert AMOUNT.read(typed) == value


@pytest.mark.parametrize(
    "typed", ["", "2.01", "-1", "1,000", "0.001", "nan", "inf", "1e0", "1_0", "I won't donate $2"]
)
def test_anything_else_is_asked_again(typed):
    with pytest.raises(ValueError, match="Enter a number from 0 to 2"):
        AMOUNT.read(typed)


def test_a_reversed_item_mirrors_its_scale():
    item = LikertQuestion(name="q", prompt="?", low="a", high="b", points=5, reversed=True)

    assert [item.score(item.read(typed)) for typed in "12345"] == [5, 4, 3, 2, 1]


def test_a_new_kind_is_free_text_unless_it_says_otherwise():
    class Postcode(Question):
        widget: ClassVar = Widget("input")
        codebook_wording: ClassVar = "a postcode"
        preregistration_wording: ClassVar = "a postcode"

        def parse(self, typed):
            return typed

    postcode = Postcode(name="q", kind="postcode", prompt="?")

    assert postcode.rewritten(postcode.read("N1 9GU"), lambda _: "[deleted]") == "[deleted]"
    assert AMOUNT.rewritten(AMOUNT.read("1.5"), lambda _: "[deleted]") == 1.5

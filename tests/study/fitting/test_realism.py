import pytest

from study.analysis.bootstrap import Interval
from study.fitting import realism
from study.fitting.realism import Chat


def test_a_difference_is_paired_by_chat_and_skips_a_failed_one():
    # R: t.test(extra ~ group, data = sleep, paired = TRUE)
    one = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0, None]
    other = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4, 9.0]

    gap = realism.paired_difference(one, other)

    assert (gap.estimate, gap.ci_low, gap.ci_high) == pytest.approx((-1.58, -2.4598858, -0.7001142))


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([], [], None),
        ([1, None], [None, 2], None),
        ([3, None], [1, 2], Interval(2)),
        ([3, 4], [1, 2], Interval(2)),
    ],
)
def test_a_paired_difference_without_variance_has_no_interval(one, other, expected):
    assert realism.paired_difference(one, other) == expected


def test_the_means_of_one_chat():
    # VADER's own README gives 0.8316 and −0.7424 for these two sentences.
    texts = ["VADER is smart, handsome, and funny.", "VADER is not smart, handsome, nor funny."]

    found = {name: measure(Chat(texts, 2.0)) for name, measure in realism.MEANS.items()}

    assert found == pytest.approx(
        {"turns": 2, "words_a_turn": 6.5, "sentiment": (0.8316 - 0.7424) / 2, "outcome": 2}
    )


def test_totals_that_double_have_a_variance_that_grows_fourfold():
    chats = [Chat(["word " * size * n for n in (1, 1, 2, 4)], None) for size in range(1, 13)]
    # Too few chats reach a fifth turn for it to count.
    chats[0] = Chat([*chats[0].texts, "word"], None)

    growth = realism.variance_growth(totals := realism.running_totals(chats))

    assert list(realism.variances(totals)) == pytest.approx([13, 52, 208, 832])
    assert (growth.estimate, growth.ci_low, growth.ci_high) == pytest.approx((4, 4, 4))
    assert realism.variance_growth(realism.running_totals(chats[:9])) is None

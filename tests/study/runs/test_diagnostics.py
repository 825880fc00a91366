import pytest

from study.runs.diagnostics import distinct_ngrams, self_similarity, spread, variance_split


def test_distinct_ngrams_ignore_case_and_never_span_two_replies():
    replies = ["Give now, give NOW!", "Won't you give now?"]

    # Of eight words, four differ. The six pairs are give-now (3), now-give, won't-you, you-give.
    assert [distinct_ngrams(replies, n) for n in (1, 2, 5)] == [4 / 8, 4 / 6, None]


def test_self_similarity_runs_from_nothing_shared_to_copies():
    assert self_similarity([["Hi"], ["hi!"], []]) == 1
    assert self_similarity([["good day"], ["hello there"]]) == 0
    # Both open with "good", and each has two more pairs of its own.
    assert self_similarity([["good day"], ["good night"]]) == 1 / 5
    assert self_similarity([["alone"]]) is None


def test_spread_is_what_the_commonest_reply_leaves():
    assert spread(["No thanks.", "no thanks", "No thanks!", "Yes"]) == 0.25
    assert spread(["Yes"]) is None


def test_the_variance_split_is_a_random_effects_models():
    # R: nlme::VarCorr(nlme::lme(travel ~ 1, nlme::Rail, ~ 1 | Rail))
    rails = [[55, 53, 54], [26, 37, 32], [78, 91, 85], [92, 100, 96], [49, 51, 50], [80, 85, 83]]
    elsewhere = [[value + 100 for value in cell] for cell in rails]

    assert variance_split([rails, elsewhere]) == pytest.approx((615.31111, 16.16667))


def test_the_variance_split_is_never_negative_and_needs_repeats():
    assert variance_split([[[0, 1], [1, 0]]]) == (0, 0.5)
    assert variance_split([[[0, 1], [1]], []]) is None

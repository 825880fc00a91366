import json
import subprocess
import sys
from dataclasses import astuple

import pandas as pd
import pingouin
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.protocol.question_kinds.number import NumberQuestion
from study.reports.agreement import agreement_rows, answer_column
from study.stats.agreement import ONE_WAY, TWO_WAY, agreement

# Shrout and Fleiss's (1979) example, as the help page of R's psych::ICC gives it.
SHROUT_AND_FLEISS = [
    [9, 2, 5, 8],
    [6, 1, 3, 2],
    [8, 4, 6, 8],
    [7, 1, 2, 6],
    [10, 5, 6, 9],
    [6, 2, 4, 7],
]


def by_rater(table):
    """Each column is a rater, and None is a transcript that they did not rate."""
    return [{f"r{j}": one for j, one in enumerate(row) if one is not None} for row in table]


def test_the_same_raters_throughout_get_the_two_way_form():
    # pingouin 0.7.0, intraclass_corr: the rows ICC(A,1) and ICC(A,k).
    found = agreement(by_rater(SHROUT_AND_FLEISS))

    assert (found.form, found.transcripts, found.raters, found.k) == (TWO_WAY, 6, 4, 4)
    assert astuple(found.single) == pytest.approx((0.28976378, 0.01878651, 0.76108437), abs=1e-7)
    assert astuple(found.mean) == pytest.approx((0.62005055, 0.07113682, 0.92723204), abs=1e-7)
    assert found.note is None


def test_other_raters_for_each_transcript_get_the_one_way_form():
    # pingouin 0.7.0, intraclass_corr: the rows ICC(1,1) and ICC(1,k).
    staggered = [[None] * index + row for index, row in enumerate(SHROUT_AND_FLEISS)]

    found = agreement(by_rater(staggered))

    assert (found.form, found.raters, found.k) == (ONE_WAY, 9, 4)
    assert astuple(found.single) == pytest.approx((0.16574177, -0.13293232, 0.72256006), abs=1e-7)
    assert astuple(found.mean) == pytest.approx((0.44279713, -0.88444216, 0.91241542), abs=1e-7)


def test_unequal_counts_use_k0():
    # R: a <- summary(aov(y ~ g))[[1]] gives F = 8.92555 on 5 and 11 df. Then
    #   n <- table(g); k0 <- (sum(n) - sum(n^2) / sum(n)) / (length(n) - 1)
    #   f <- a$F[1] * c(1, 1 / qf(.975, 5, 11), qf(.975, 11, 5))
    #   (f - 1) / (f + k0 - 1); 1 - 1 / f
    table = [[6, 7, 5], [2, 1, 3, 2], [4, 5], [7], [3, 5, 4, 4], [1, 2, 4], []]

    found = agreement(by_rater(table))

    assert (found.form, found.transcripts) == (ONE_WAY, 6)
    assert found.k == pytest.approx(2.752941176)
    assert astuple(found.single) == pytest.approx((0.74219752, 0.30482181, 0.95440212), abs=1e-7)
    assert astuple(found.mean) == pytest.approx((0.88796207, 0.54691881, 0.98294138), abs=1e-7)


def test_pingouin_would_drop_every_transcript_that_one_rater_missed():
    table = [*SHROUT_AND_FLEISS, [1, 1, None, 2], [None, 10, 9, 10]]

    def pingouins(rows):
        ratings = pd.DataFrame(rows, dtype=float).reset_index().melt("index")
        return pingouin.intraclass_corr(ratings, "index", "variable", "value", nan_policy="omit")

    assert list(pingouins(table)["ICC"]) == pytest.approx(list(pingouins(table[:6])["ICC"]))
    assert agreement(by_rater(table)).transcripts == 8


def test_answers_are_paired_by_rater_and_not_by_order():
    scores = by_rater(SHROUT_AND_FLEISS)
    scores[0] = dict(reversed(scores[0].items()))

    assert agreement(scores) == agreement(by_rater(SHROUT_AND_FLEISS))


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ([], "no ratings"),
        ([[1], [2], [3]], "fewer than two transcripts have two or more ratings"),
        ([[1, 2, 3], [4]], "fewer than two transcripts have two or more ratings"),
        ([[4, 4], [4, 4]], "no variance"),
        ([[1, 7], [7, 1]], "no variance between transcripts"),
        ([[0.1, 0.2], [0.3, 0.0]], "no variance between transcripts"),
    ],
)
def test_too_little_data_gets_a_reason_and_no_figure(table, reason):
    found = agreement(by_rater(table))

    assert found.note == f"not estimable: {reason}"
    assert astuple(found.single) == astuple(found.mean) == (None, None, None)


@pytest.mark.parametrize("table", [[[1, 1], [5, 5]], [[0.1, 0.1, 0.1], [0.7, 0.7], [0.3]]])
def test_perfect_agreement_is_one_with_no_interval(table):
    found = agreement(by_rater(table))

    assert astuple(found.single) == astuple(found.mean) == (1, None, None)
    assert "never differ" in found.note


def test_strong_disagreement_is_not_turned_into_a_mean_above_one():
    # The formula's denominator is negative here: pingouin 0.7.0 gives an ICC(A,k) of +3.77.
    found = agreement(by_rater([[1, 7], [7, 1], [2, 7]]))

    assert found.single.value < -1
    assert found.mean.value is None
    assert found.note.startswith("mean of raters not estimable")


@settings(deadline=None)
@given(
    st.lists(st.lists(st.integers(1, 7), min_size=2, max_size=2), max_size=5)
    | st.lists(st.lists(st.sampled_from([None, 0.1, 0.2, 0.3, 9]), max_size=4), max_size=5)
)
def test_a_figure_is_finite_and_inside_its_interval_or_else_explained(table):
    found = agreement(by_rater(table))

    json.dumps(astuple(found), allow_nan=False)
    for value, low, high in (astuple(found.single), astuple(found.mean)):
        assert value is None or value <= 1
        assert found.note if low is None else low <= value <= high <= 1


def test_each_question_uses_the_answers_that_it_has():
    asked = [
        NumberQuestion(name=name, prompt="?", minimum=0, maximum=10) for name in ("rater", "added")
    ]
    rows = [
        {"participant": f"p{i}", "rater": f"r{j}", answer_column("rater"): score, "added": None}
        for i, scores in enumerate(SHROUT_AND_FLEISS)
        for j, score in enumerate(scores)
    ]

    named_like_a_key, added = agreement_rows(asked, rows)

    assert named_like_a_key["icc_single_ci_high"] == pytest.approx(0.76108437)
    assert named_like_a_key["icc_mean"] == pytest.approx(0.62005055)
    assert (added["transcripts"], added["note"]) == (0, "not estimable: no ratings")


def test_the_web_process_can_import_the_rows_without_scipy():
    check = "import sys, study.reports.agreement; sys.exit('scipy' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0

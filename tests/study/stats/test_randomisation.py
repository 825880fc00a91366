"""In R, each exact p is the share of `combn`'s reassignments whose |t| reaches the one seen."""

import json
import tracemalloc

import numpy as np
import pytest

from study.analysis.results import Results
from study.stats.randomisation import randomisation_p
from tests.support.analysis_studies import analysed, design, table
from tests.support.cli import sim2human
from tests.support.needs import shared

GIFTS = [0] * 30 + [0.25, 0.5, 0.5, 1, 1, 1, 1, 2, 2, 2]


def contrast(values, control_values, **changes):
    return analysed({"old": control_values, "new": values}, **changes).primary[0].contrast


def test_the_command_agrees_with_the_oracle(tmp_path):
    for case in json.loads(shared("oracles/designs/expected.json").read_text())["randomisation"]:
        lines = [f"{arm},{value}\n" for arm in ("arm", "control") for value in case[arm]]
        (path := tmp_path / "table.csv").write_text("group,y\n" + "".join(lines))

        options = ["--arm", "group", "--outcome", "y", "--control", "control", "--json"]
        (row,) = json.loads(sim2human("contrast", path, *options).stdout)

        assert row["p_randomisation"] == pytest.approx(case["p"])
        assert row["significant"] is (case["p"] < 0.05)


@pytest.mark.parametrize(
    ("values", "control_values", "test", "p"),
    [
        ([0, 0, 0], GIFTS, "welch", 0.445912000648),
        (GIFTS, [0, 0, 0], "welch", 0.445912000648),
        ([3, 4, 4, 90], [1, 2, 2, 3, 1, 4, 2], "welch", 0.121212121212),
        ([3, 4, 4, 90], [1, 2, 2, 3, 1, 4, 2], "mann-whitney", 0.030303030303),
        # The t that was seen is infinite.
        ([1, 1, 1], [0] * 5, "mann-whitney", 0.0178571428571),
        ([0.1 + 0.2, 0.3, 0.3], [0.3, 0.6, 0.9, 0.9], "welch", 0.142857142857),
        # R: fisher.test(rbind(c(2, 1), c(1, 7)))
        ([1, 1, 0], [1] + [0] * 7, "fisher", 0.151515151515),
    ],
)
def test_the_p_is_exact_where_reassignments_can_be_counted(values, control_values, test, p):
    assert contrast(values, control_values, test=test).p_randomisation == pytest.approx(p)


@pytest.mark.parametrize(
    ("values", "control_values", "exact"),
    [
        (np.sqrt(range(1, 6)) + 3, np.sqrt(range(1, 31)) * 1.01, 0.0457133),
        (np.sqrt(range(1, 11)) + 0.8, [0, 0, *np.sqrt(range(1, 11)) * 1.2], 0.0841326),
    ],
)
def test_a_drawn_p_is_near_the_exact_one_in_any_order_of_rows(values, control_values, exact):
    p = contrast(values, control_values).p_randomisation

    # Three standard errors.
    assert p == pytest.approx(exact, abs=3 * np.sqrt(exact / 10_000))
    assert contrast(values[::-1], control_values[::-1]).p_randomisation == p


def test_a_regressions_test_reassigns_residuals_within_scenarios():
    # R: the 216 reassignments within scenario of resid(lm(y ~ scenario + age)).
    rows = table({"old": [1, 10, 21, 4, 13, 20], "new": [3, 14, 22, 5, 12, 27]}, scenarios=3)
    rows["age"] = [33, 45, 29, 50, 61, 22, 30, 41, 25, 52, 38, 60]
    traits = [{"name": "age", "label": "Age", "numeric": True}]
    plan = design(["old", "new"], test="ols", traits=traits, analysis={"covariates": ["age"]})

    assert Results(plan, rows).primary[0].contrast.p_randomisation == pytest.approx(2 / 216)


@pytest.mark.parametrize(
    ("values", "control_values", "needed"),
    [
        (range(29), range(40), True),
        (range(30), range(400), False),
        ([0] * 40, range(40), True),
        (GIFTS, GIFTS, False),
        (GIFTS, GIFTS * 3, True),
        (GIFTS * 3, GIFTS * 9, False),
    ],
)
def test_it_is_needed_for_few_values_no_variance_or_a_skewed_smaller_arm(
    values, control_values, needed
):
    assert (contrast(values, control_values).p_randomisation is not None) is needed


def test_holms_correction_applies_to_the_larger_p():
    # Four against four that don't overlap have an exact p of 2 / 70, and R's t.test gives 0.0006.
    cells = {"old": [1, 2, 3, 4], "new": [7, 8, 9, 10]}

    alone = analysed(cells).primary[0].contrast
    in_a_family = analysed(cells | {"other": [7, 8, 9, 10]}).primary[0].contrast

    assert (alone.significant, in_a_family.significant) == (True, False)
    assert in_a_family.p_adjusted == pytest.approx(2 * 0.000594764975486)


def test_an_exact_p_that_equals_alpha_is_not_significant():
    found = contrast([7, 8, 9], [1, 2, 3], analysis={"alpha": 0.1})

    assert (found.p_randomisation, found.significant) == (pytest.approx(0.1), False)


def test_a_small_arm_beside_a_huge_one_needs_little_memory():
    values = np.random.default_rng(0).normal(size=100_000)
    values[:10] += 5

    tracemalloc.start()
    p = randomisation_p(values, np.arange(len(values)) < 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert p == 1 / 10_000
    assert peak < 50e6

import numpy as np
import pytest
from scipy import stats

from study.analysis.results import Results
from study.stats.contrasts import Contrast, holm_level, pooled_contrast
from study.stats.randomisation import runif_after_set_seed
from tests.support.analysis_studies import HALIE_ARMS, analysed, design, halie, table

IMPUTE = {"missing": "multiple-imputation"}
DOLLARS = {"minimum": 0, "maximum": 2}
GIFTS = {"a": [0, 0.5, 0.25, 1, 0, 0.25, None], "b": [1, 1.5, 2, 1.25, 1.75, 0.5, None, None]}


def only(results):
    (found,) = results.sensitivities.values()
    return found


def test_the_draws_are_rs_own():
    # R: set.seed(1); runif(700)[c(1, 2, 625, 700)]
    expected = [0.265508663142, 0.372123899637, 0.324865140487, 0.473503098357]
    assert runif_after_set_seed(1)(700)[[0, 1, 624, 699]] == pytest.approx(expected, abs=1e-11)


def test_pooling_agrees_with_mice():
    # R: mice::pool.scalar(Q, U, n = 32, k = 2)
    estimates, variances = np.array([[1.2, 0.8, 1.5, 1.1, 0.9], [0.2, 0.25, 0.22, 0.3, 0.18]])

    found = pooled_contrast(Contrast("a", "b", 16, 16), estimates, variances, 30)

    se = found.estimate / found.statistic
    assert (found.estimate, se, found.df) == pytest.approx((1.1, 0.565685425, 14.46251762))


def test_imputation_lands_where_mice_does():
    # R: mice(method = "norm", m = 1000) on arm, scenario and age, then lm(quality ~ arm).
    rows = halie().assign(age=lambda rows: 20 + rows["participant"] * 7 % 41)
    rows.loc[(rows["participant"] % 5 == 0) & (rows["scenario"] < 10), "y"] = None
    traits = [{"name": "age", "label": "Age", "numeric": True}]
    plan = design(HALIE_ARMS, traits=traits, analysis=IMPUTE | {"covariates": ["age"]})

    tested = Results(plan, rows).primary

    found = [one.contrast for one in tested]
    assert [one.estimate for one in found] == pytest.approx([0.563, 0.122, 0.771], abs=0.02)
    assert [(one.n, one.n_control) for one in found] == [(46, 47), (43, 47), (53, 47)]
    assert {one.sample for one in tested} == {"intention to treat, imputed"}


def test_imputation_undoes_dropout_from_the_hard_scenario():
    # Both arms score 0 on one scenario and 10 on the other, and b's people leave the first.
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 40)) + [0, 10] * 20
    cells = {
        "a": noise[0],
        "b": np.where(np.arange(40) % 2 + np.arange(40) // 36, noise[1], np.nan),
    }

    dropped, imputed = (
        analysed(cells, scenarios=2, analysis=rule).primary[0] for rule in ({}, IMPUTE)
    )

    assert (dropped.sample, dropped.contrast.estimate) == (
        "complete cases",
        pytest.approx(4.1, abs=0.1),
    )
    assert imputed.contrast.estimate == pytest.approx(0, abs=0.1)


@pytest.mark.parametrize(
    ("test", "values", "included", "sample", "n"),
    [
        ("welch", [0, 1, 1, 1], True, "intention to treat", 4),
        ("welch", [0, 1, 1, None], True, "intention to treat, imputed", 4),
        ("ols", [0, 1, 1, None], True, "intention to treat, imputed", 4),
        ("welch", [0, 1, 1, None], False, "complete cases", 3),
        ("welch", [0, 1, None, 1], False, "modified intention to treat, imputed", 3),
        ("fisher", [0, 1, 1, None], True, "complete cases", 3),
        ("mann-whitney", [0, 1, 1, None], True, "complete cases", 3),
    ],
)
def test_only_an_analysis_of_everyone_is_called_intention_to_treat(
    test, values, included, sample, n
):
    rows = table({"a": [0, 0, 1, 0], "b": [0, 1] * 4 + values})
    rows.loc[15, "included"] = included

    (tested,) = Results(design(["a", "b"], test=test, analysis=IMPUTE), rows).primary

    assert (tested.sample, tested.contrast.n) == (sample, 8 + n)


def test_imputing_makes_nothing_estimable_that_was_not():
    for cells in ({"a": [5, 5, None], "b": [5, 5, None]}, {"a": [1, 2, 3], "b": [4, None, None]}):
        assert analysed(cells, analysis=IMPUTE).primary[0].contrast.note.startswith("not estimable")


def test_an_outcome_is_not_missing_where_it_does_not_apply():
    cells = {"a": [1, None, 2, None], "b": [3, None, 5, None]}

    results = analysed(cells, scenarios=2, outcome={"scenario_prefixes": ["s0"]}, analysis=IMPUTE)

    assert (results.primary[0].sample, results.primary[0].contrast.n) == ("intention to treat", 2)
    assert not results.sensitivities


def test_the_bounds_put_the_missing_at_the_ends_of_the_scale():
    # R: t.test(c(b, 0, 0), c(a, 2)) and t.test(c(b, 2, 2), c(a, 0))
    found = only(analysed(GIFTS, outcome=DOLLARS))

    assert (found.missing, found.missing_control) == (2, 1)
    for bound, expected in (
        (found.lowest, (0.428571428571, -0.400824762076, 1.25796761922)),
        (found.highest, (1.21428571429, 0.694756783504, 1.73381464507)),
    ):
        assert (bound.estimate, bound.ci_low, bound.ci_high) == pytest.approx(expected)
    assert only(analysed(GIFTS)).lowest is None


@pytest.mark.parametrize("gain", [0.45, -0.45, 0.15])
def test_at_the_tipping_point_the_test_is_on_the_edge(gain):
    rng = np.random.default_rng(1)
    a, b = rng.normal(0, 1, (2, 100))
    a, b = a - a.mean(), b - b.mean() + gain
    results = analysed({"a": [*a, *[None] * 5], "b": [*b, *[None] * 10]})

    point = only(results).tipping_point

    # SciPy's test on data filled in by hand, with the same spread around the tipping means.
    filled = [
        [*seen, *(mean + np.resize([1, -1, 0], count) - np.resize([1, -1, 0], count).mean())]
        for seen, mean, count in ((b, point.arm_mean, 10), (a, point.control_mean, 5))
    ]
    assert 0.03 < stats.ttest_ind(*filled, equal_var=False).pvalue < 0.05
    towards_zero = abs(gain) > 0.3
    assert (point.arm_mean - gain) * gain * (-1 if towards_zero else 1) > 0


def test_a_finding_that_no_missing_value_could_overturn_has_no_tipping_point():
    cells = {"a": [0, 0.25] * 20, "b": [1.75, 2] * 20 + [None]}

    assert only(analysed(cells, outcome=DOLLARS)).tipping_point is None


@pytest.mark.parametrize(
    ("others", "level"),
    [([], 0.05), ([0.5, None], 0.05 / 3), ([0.01, 0.03], 0.025), ([0.02, 0.01], 0.05)],
)
def test_the_level_to_beat_depends_on_the_rest_of_the_family(others, level):
    assert holm_level(others, 0.05) == pytest.approx(level)


def test_a_null_result_can_tip_either_way():
    cells = {"a": [0] * 30 + [1] * 10, "b": [0] * 23 + [1] * 7 + [None] * 10}

    assert 0.25 < only(analysed(cells, outcome=DOLLARS)).tipping_point.arm_mean < 2


def test_the_tipping_point_is_that_of_the_planned_test():
    scenario = np.arange(40) % 10 * 10 + np.random.default_rng(0).normal(0, 0.1, (2, 40))
    cells = {"a": scenario[0], "b": [*scenario[1, :-1] + 1, None]}

    results = analysed(cells, scenarios=10, test="ols", analysis=IMPUTE)

    assert only(results).tipping_point.shift > 5


def test_fishers_tipping_point_is_a_whole_number_of_successes():
    # R: fisher.test on 5 of 8 against 0 of 8 gives 0.026, and on 4 of 8 against 0 of 8, 0.077.
    cells = {"a": [0] * 8, "b": [1] * 4 + [None] * 4}

    found = only(
        analysed(cells, test="fisher", outcome={"minimum": 0, "maximum": 1, "binary": True})
    )

    assert (found.tipping_point.arm_mean, found.complete_cases.estimate) == (0, 1)


def test_imputation_drops_the_scenarios_when_too_few_share_them():
    values = np.random.default_rng(0).normal(size=(2, 12))
    cells = {"a": [None, None, *values[0, 2:]], "b": [*values[1, :10], None, None]}

    alone, spread = (
        analysed(cells, scenarios=count, analysis=IMPUTE).primary[0] for count in (1, 12)
    )

    assert spread.sample == "intention to treat, imputed"
    assert spread.contrast.p == pytest.approx(alone.contrast.p)

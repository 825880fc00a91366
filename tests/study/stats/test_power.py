"""Every R call here also has `strict = TRUE, tol = 1e-10`."""

import json
from itertools import product

import numpy as np
import pytest
from scipy import stats

from study.stats.hypothesis_tests import TESTS
from study.stats.hypothesis_tests.fisher import MAX_EXACT_N, ExactRates, fisher_power
from study.stats.hypothesis_tests.mann_whitney import RankedMeans
from study.stats.pairs import Pair
from study.stats.power import MAX_D, Means, Rates, smallest_difference
from study.stats.sample_size import Finding
from tests.support.needs import shared


def p_value(values, control_values, test):
    return TESTS[test].run(Pair.of({"a": values, "b": control_values}, "a", "b")).p


def smallest_d(n, *, power, alpha, effect=Means):
    return smallest_difference(effect, MAX_D, n, power=power, alpha=alpha)


def test_the_oracles_six_values_are_reproduced():
    expected = json.loads(shared("oracles/statistics/expected.json").read_text())["power"]

    powers = {
        "power_n40_rates_43_vs_63": Rates(0.43, 0.63).power(40, 0.05),
        "power_n40_rates_43_vs_70": Rates(0.43, 0.70).power(40, 0.05),
    }
    roots = {
        "smallest_d_n40_alpha05": smallest_d(40, power=0.8, alpha=0.05),
        "smallest_d_n40_alpha05_over_3": smallest_d(40, power=0.8, alpha=0.05 / 3),
        "n_per_arm_d05": Means(0.5).unrounded_n(power=0.8, alpha=0.05),
        "n_per_arm_rates_43_vs_63": Rates(0.43, 0.63).unrounded_n(power=0.8, alpha=0.05),
    }

    assert powers == pytest.approx({key: expected[key] for key in powers}, abs=1e-9)
    assert powers | roots == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("effect", "n", "alpha", "expected"),
    [
        (Means(0.1), 10, 0.05, 0.0551612921),  # power.t.test(10, 0.1)
        (Means(7), 2, 0.05, 0.9128429220),  # power.t.test(2, 7)
        (Means(0.25), 300, 0.001, 0.4041899853),  # power.t.test(300, 0.25, sig.level = 0.001)
        (RankedMeans(0.5), 40, 0.05, 0.5780539724),  # power.t.test(40 * 3 / pi, 0.5)
        (Rates(0.5, 0.55), 15, 0.05, 0.0583615438),  # power.prop.test(15, 0.5, 0.55)
        (Rates(0.4, 0), 12, 0.05, 0.7140502349),  # power.prop.test(12, 0, 0.4)
    ],
)
def test_power_agrees_with_r(effect, n, alpha, expected):
    assert effect.power(n, alpha) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("effect", "power", "expected"),
    [
        # power.t.test(delta = 0.01, power = 0.9, sig.level = 0.01): 297589.40
        (Means(0.01), 0.9, 297_590),
        # power.prop.test(p1 = 0.99, p2 = 0.9, power = 0.95, sig.level = 0.01): 225.12
        (Rates(0.99, 0.9), 0.95, 226),
        (Means(100), 0.8, 2),
        (Means(1e-6), 0.8, None),
    ],
)
def test_the_needed_n_is_rounded_up(effect, power, expected):
    assert effect.needed_n(power=power, alpha=0.01) == expected


@pytest.mark.parametrize("effect", [Means(1), Means(30), Rates(0, 1), ExactRates(1, 0)])
def test_an_overwhelming_effect_has_a_power_of_one(effect):
    assert [effect.power(n, 0.05) for n in (1000, 100_000_000)] == pytest.approx([1, 1])


def test_a_chance_of_a_miss_that_underflows_is_a_power_of_one():
    # R: power.t.test(30, 10). SciPy 1.17's ncfdtr gives NaN here.
    assert Means(10).power(30, 0.05) == 1


# R: sum(outer(dbinom(0:n, n, a), dbinom(0:n, n, b))[p < alpha]), where p holds
# fisher.test(matrix(c(x, n - x, y, n - y), 2))$p.value for each x and y.
@pytest.mark.parametrize(
    ("a", "b", "n", "alpha", "expected"),
    [
        (0.43, 0.63, 40, 0.05, 0.3685669885),
        (0.43, 0.63, 40, 0.05 / 3, 0.2128749374),
        (0.02, 0.3, 25, 0.01, 0.4638055264),
        (0.9, 0.99, 61, 0.05, 0.4105170868),
        (0.43, 0.63, 102, 0.05, 0.8012448502),
        (0.43, 0.63, 103, 0.05, 0.7820662671),
        (0.1, 0.9, 3, 0.05, 0),
    ],
)
def test_fishers_power_agrees_with_an_enumeration_in_r(a, b, n, alpha, expected):
    assert ExactRates(a, b).power(n, alpha) == pytest.approx(expected, abs=1e-9)


def test_fishers_power_counts_the_tables_that_our_own_test_rejects():
    n = 9
    cells = [[1] * hits + [0] * (n - hits) for hits in range(n + 1)]
    rejected = sum(
        stats.binom.pmf(x, n, 0.2) * stats.binom.pmf(y, n, 0.7)
        for x, y in product(range(n + 1), repeat=2)
        if p_value(cells[x], cells[y], "fisher") < 0.05
    )

    assert fisher_power(0.2, 0.7, n=n, alpha=0.05) == pytest.approx(rejected, abs=1e-9)


def test_a_p_of_exactly_alpha_is_not_significant():
    # Three of three against none of three has p = 2 / choose(6, 3) = 0.1.
    assert [fisher_power(0, 1, n=3, alpha=alpha) for alpha in (0.1, 0.1001)] == [0, 1]


@pytest.mark.parametrize(("a", "b", "power"), [(0.43, 0.63, 0.8), (0.2, 0.7, 0.68), (0, 0.1, 0.9)])
def test_fishers_needed_n_is_the_first_that_suffices(a, b, power):
    rates = ExactRates(a, b)
    first = next(n for n in range(2, 200) if rates.power(n, 0.05) >= power)

    assert rates.needed_n(power=power, alpha=0.05) == first


def test_beyond_its_limit_fishers_power_is_approximated_closely_and_says_so():
    rates, n = ExactRates(0.5, 0.528), MAX_EXACT_N + 1

    assert rates.power(n, 0.05) == pytest.approx(
        fisher_power(0.5, 0.528, n=n, alpha=0.05), abs=5e-3
    )
    assert "approximation" in rates.method(n)
    assert "approximation" not in rates.method(n - 1)


def test_mann_whitney_has_no_power_where_no_ranking_is_significant():
    assert p_value([4, 5, 6], [1, 2, 3], "mann-whitney") > 0.05
    assert RankedMeans(50).power(3, 0.05) == 0
    assert smallest_d(3, power=0.8, alpha=0.05, effect=RankedMeans) is None


@pytest.mark.parametrize("test", ["welch", "mann-whitney"])
def test_the_stated_power_is_how_often_our_own_test_rejects(test):
    trials, n, d, alpha = 1500, 40, 0.6, 0.05 / 3
    draws = np.random.default_rng(7).normal(size=(trials, 2, n))

    rate = np.mean([p_value(list(a + d), list(b), test) < alpha for a, b in draws])

    # Three standard errors.
    stated = TESTS[test].means(d).power(n, alpha)
    assert rate == pytest.approx(stated, abs=0.039)


def test_the_power_of_a_finding_in_small_arms_is_not_overstated():
    def is_found(values, control_values):
        (found,), _ = TESTS["welch"].against_control({"a": values, "b": control_values}, "b")
        return found.significant

    draws = np.random.default_rng(7).normal(size=(400, 2, 4))

    rate = np.mean([is_found(list(a + 2.4), list(b)) for a, b in draws])

    # R: power.t.test(4, 2.4) gives 0.81, of the t test alone.
    assert rate - 0.25 < Finding(Means(2.4)).power(4, 0.05) < rate < 0.7

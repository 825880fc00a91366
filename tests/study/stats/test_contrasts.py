import math
from dataclasses import asdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from study.protocol.analysis_spec import Comparison
from study.protocol.outcomes import ContrastPlan
from study.stats.contrasts import Contrast, holm
from study.stats.hypothesis_tests import TESTS
from study.stats.pairs import Pair

SLEEP_1 = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
SLEEP_2 = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]

quick = settings(max_examples=40, derandomize=True, database=None, deadline=None)
ratings = st.lists(st.integers(1, 7), max_size=12)
successes = st.lists(st.integers(0, 1), max_size=12)


def contrast_of(values, control_values, test="welch"):
    return TESTS[test].run(Pair.of({"a": values, "b": control_values}, "a", "b"))


def figures(contrast):
    return {
        name: value
        for name, value in asdict(contrast).items()
        if value is not None
        and name not in {"arm", "control", "n", "n_control", "note", "significant"}
    }


def test_statistic_df_and_p_are_all_welchs_even_with_equal_sizes() -> None:
    # R: t.test(extra ~ group, data = sleep). Student's test would have 18 degrees of freedom.
    contrast = contrast_of(SLEEP_1, SLEEP_2)

    assert (contrast.statistic, contrast.df, contrast.p) == pytest.approx(
        (-1.8608134674869, 17.7764735161785, 0.0793941401874)
    )
    assert (contrast.ci_low, contrast.ci_high) == pytest.approx((-3.3654832307, 0.2054832307))


@pytest.mark.parametrize(("arm", "control"), [("a", "z"), ("z", "a")])
def test_the_order_of_the_labels_does_not_flip_the_sign(arm, control) -> None:
    contrast = TESTS["welch"].run(Pair.of({arm: SLEEP_2, control: SLEEP_1}, arm, control))

    assert contrast.estimate == pytest.approx(1.58)
    assert contrast.statistic > 0
    assert contrast.hedges_g > 0


def test_welch_needs_variance_in_only_one_arm() -> None:
    # R: t.test(c(0, 0, 0, 0), c(0.5, 2, 0, 1.25, 1))
    contrast = contrast_of([0, 0, 0, 0], [0.5, 2, 0, 1.25, 1])

    assert contrast.note is None
    assert (contrast.statistic, contrast.df, contrast.p) == pytest.approx(
        (-2.80139716694, 4, 0.048742092654)
    )


@pytest.mark.parametrize(
    ("control_values", "estimate", "ci_low", "ci_high", "p"),
    [
        ([1] * 6 + [0] * 4, -0.6, -0.831819670294, -0.200524321643, 0.0108359133127),
        ([0] * 20, 0, -0.161125158053, 0.277532799863, 1),
    ],
)
def test_fisher_handles_an_arm_of_zeros(control_values, estimate, ci_low, ci_high, p) -> None:
    # R: fisher.test, and Newcombe's interval from each arm's prop.test(correct = FALSE).
    assert figures(contrast_of([0] * 10, control_values, "fisher")) == pytest.approx(
        {"estimate": estimate, "ci_low": ci_low, "ci_high": ci_high, "p": p}
    )


@pytest.mark.parametrize(
    ("values", "control_values", "u", "p"),
    [
        ([1.1, 2.2, 3.3, 4.4], [0.5, 1.5, 0.7], 11, 0.111611768298),
        ([2, 2, 2], [1, 1, 1], 9, 0.0468541776039),
    ],
)
def test_mann_whitney_keeps_to_the_normal_approximation(values, control_values, u, p) -> None:
    # R: wilcox.test(values, control_values, exact = FALSE)
    contrast = contrast_of(values, control_values, "mann-whitney")

    assert figures(contrast) == pytest.approx({"statistic": u, "p": p})


@pytest.mark.parametrize("test", list(TESTS))
@pytest.mark.parametrize(
    ("values", "control_values", "reason"),
    [
        ([1], [0, 1, 0], "a has only one value"),
        ([0, 1, 0], [], "b has no values"),
        ([], [1], "a has no values and b has only one value"),
    ],
)
def test_a_cell_of_one_or_none_is_not_estimable(values, control_values, reason, test) -> None:
    assert contrast_of(values, control_values, test) == Contrast(
        "a", "b", len(values), len(control_values), note=f"not estimable: {reason}"
    )


@pytest.mark.parametrize(
    ("values", "control_values", "test", "reason"),
    [
        ([0.1] * 3, [0.7] * 3, "welch", "no variance"),
        ([0.3, 0.1 + 0.2], [1, 1], "welch", "no variance"),
        ([0.3, 0.3], [0.1 + 0.2] * 2, "mann-whitney", "no variance"),
        ([1e300, -1e300], [0, 1], "welch", "the values are too large"),
        ([1e-200, 2e-200], [0, 1e-200], "welch", "the values are too large or too small"),
    ],
)
def test_rounding_never_passes_for_a_result(values, control_values, test, reason) -> None:
    contrast = contrast_of(values, control_values, test)

    assert contrast.note.startswith(f"not estimable: {reason}")
    assert figures(contrast) == {}


@pytest.mark.parametrize(
    ("values", "test", "message"), [([0, 2], "fisher", "0 and 1"), ([1, math.nan], "welch", "NaN")]
)
def test_values_that_the_test_cannot_take_are_refused(values, test, message) -> None:
    with pytest.raises(ValueError, match=message):
        contrast_of(values, [0, 1], test)


def test_holm_keeps_the_order_and_counts_what_is_not_estimable() -> None:
    # R: p.adjust(c(0.04, 0.01, 0.03), "holm", n = 4)
    family = [Contrast(str(p), "control", 5, 5, p=p) for p in (0.04, None, 0.01, 0.03)]

    adjusted = holm(family)

    assert [row.arm for row in adjusted] == [row.arm for row in family]
    assert [row.p_adjusted for row in adjusted] == pytest.approx([0.09, None, 0.04, 0.09])


def test_an_empty_family_needs_no_correction() -> None:
    assert holm([]) == []


@quick
@given(st.data(), st.sampled_from(list(TESTS)))
def test_swapping_the_arms_mirrors_the_contrast(data, test) -> None:
    cells = successes if TESTS[test].binary_only else ratings
    one, other = data.draw(cells), data.draw(cells)

    forward, backward = contrast_of(one, other, test), contrast_of(other, one, test)

    assert backward.p == pytest.approx(forward.p)
    if forward.estimate is not None:
        assert (-backward.estimate, -backward.ci_high, -backward.ci_low) == pytest.approx(
            (forward.estimate, forward.ci_low, forward.ci_high)
        )


@settings(quick, max_examples=150)
@given(
    st.lists(st.lists(st.floats(allow_nan=False, allow_infinity=False)), min_size=2, max_size=2),
    st.sampled_from([name for name, test in TESTS.items() if not test.binary_only]),
)
def test_any_values_give_plain_finite_figures_or_a_reason(cells, test) -> None:
    contrast = contrast_of(*cells, test)

    assert bool(figures(contrast)) == (contrast.note is None)
    assert all(type(value) is float for value in figures(contrast).values())
    assert all(map(math.isfinite, figures(contrast).values()))


@pytest.mark.parametrize("model", [ContrastPlan, Comparison])
def test_a_plan_cannot_name_a_test_that_is_not_listed(model) -> None:
    plan = {"outcome": "y", "control": "b", "test": "unknown"}

    with pytest.raises(ValidationError) as refusal:
        model.model_validate(plan)

    assert ("test",) in [error["loc"] for error in refusal.value.errors()]

import math

import pytest

from study.stats.summaries import Summary, summarise


def test_interval_is_students() -> None:
    # R: x <- sleep$extra[1:10]; t.test(x); sd(x)
    summary = summarise([0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0])

    assert (summary.n, summary.note) == (10, None)
    assert (summary.mean, summary.sd) == pytest.approx((0.75, 1.789009657759))
    assert (summary.ci_low, summary.ci_high) == pytest.approx((-0.529780413526, 2.029780413526))


@pytest.mark.parametrize(
    ("hits", "n", "interval"),
    [(15, 148, (0.0623863995307, 0.1604872417233)), (0, 20, (0.0, 0.161125158053))],
)
def test_binary_interval_is_wilsons(hits, n, interval) -> None:
    # R: prop.test(hits, n, correct = FALSE)
    summary = summarise([1] * hits + [0] * (n - hits), binary=True)

    assert (summary.mean, summary.note) == (hits / n, None)
    assert (summary.ci_low, summary.ci_high) == pytest.approx(interval)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([], Summary(0, None, None, None, None, "not estimable: no values")),
        ([4], Summary(1, 4.0, None, None, None, "not estimable: only one value")),
        ([0.1] * 3, Summary(3, 0.1, 0.0, None, None, "not estimable: no variance")),
        ([0.3, 0.3, 0.1 + 0.2], Summary(3, 0.3, 0.0, None, None, "not estimable: no variance")),
    ],
)
def test_a_cell_without_an_interval_keeps_its_mean_and_says_why(values, expected) -> None:
    assert summarise(values) == expected


def test_missing_values_are_never_dropped_for_the_caller() -> None:
    with pytest.raises(ValueError, match="NaN"):
        summarise([1, 2, math.nan])

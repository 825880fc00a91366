"""Every R call here also has `strict = TRUE, tol = 1e-10`."""

import json

import pytest

from tests.support.cli import sim2human


def power(arguments):
    return sim2human("power", *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "n", "expected"),
    [
        ("--d 0.5", 64, 0.8014595579),  # power.t.test(64, 0.5)
        ("--d 0.5 --n 40", 40, 0.5981469011),  # power.t.test(40, 0.5)
        ("--d 0.5 --n 40 --comparisons 3", 40, 0.4211544731),  # The same, at 0.05 / 3
        ("--d 0.5 --n 40 --alpha 0.1 --comparisons 2", 40, 0.5981469011),
        ("--d 0.5 --n 40 --test mann-whitney", 40, 0.5780539724),  # power.t.test(120 / pi, 0.5)
        ("--rates 0.43 0.63", 97, 0.8017637547),  # power.prop.test(97, 0.43, 0.63)
        ("--rates 0.63 0.43 --n 40 --test fisher", 40, 0.3685669885),  # fisher.test, enumerated
        ("--rates 0.43 0.63 --test fisher", 102, 0.8012448502),
    ],
)
def test_json_has_the_size_and_the_power_at_that_size(arguments, n, expected):
    answer = json.loads(power(f"{arguments} --json").stdout)

    assert (answer["n_per_arm"], answer["power"]) == (n, pytest.approx(expected, abs=1e-9))


def test_the_wanted_power_sets_the_size():
    answer = json.loads(power("--d 0.5 --power 0.9 --json").stdout)

    # R: power.t.test(delta = 0.5, power = 0.9)
    assert (answer["n_per_arm"], answer["n_unrounded"]) == (86, pytest.approx(85.0312841))


def test_a_size_without_an_effect_gives_the_smallest_detectable_d():
    assert "With 40 in each arm, the power to detect d = 0.634 is 80.0%" in power("--n 40").stdout
    # R: power.t.test(40, power = 0.9)
    assert json.loads(power("--n 40 --power 0.9 --json").stdout)["d"] == pytest.approx(0.7339195)


def test_rates_say_whether_they_are_approximate():
    approximate = power("--rates 0.43 0.63 --n 40 --json")
    exact = power("--rates 0.43 0.63 --test fisher")

    assert "normal approximation" in approximate.stderr
    assert "normal approximation" in json.loads(approximate.stdout)["method"]
    assert "approximation" not in exact.stdout + exact.stderr
    assert "smallest size that reaches 0.8" in exact.stderr


def test_a_power_is_never_printed_as_certainty():
    assert "is over 99.9%" in power("--d 1 --n 500").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give an effect"),
        ("--d 0", "above 0"),
        ("--d -0.5", "--d 0.5"),
        ("--d nan", "--d is nan"),
        ("--d inf", "--d is inf"),
        ("--d 1e-7", "more than 100,000,000"),
        ("--d 0.5 --rates 0.4 0.6", "Use one of them"),
        ("--rates 0.5 0.5", "equal"),
        ("--rates 43 63", "0.43 for 43%"),
        ("--rates 43% 63%", "0.43 for 43%"),
        ("--rates 0.4 -0.1", "from 0 to 1"),
        ("--rates nan 0.5", "from 0 to 1"),
        ("--d 0,5", "decimal point"),
        ("--d 0.5 --n 40 --power 0.8", "each decide the other"),
        ("--d 0.5 --test fisher", "compares rates"),
        ("--rates 0.4 0.6 --test welch", "goes with --d"),
        ("--d 0.5 --power 0.04", "no more than alpha"),
        ("--d 0.5 --power 80", "0.8 for 80%"),
        ("--d 0.5 --power 1", "between 0 and 1"),
        ("--d 0.5 --alpha 5", "0.05 for 5%"),
        ("--d 0.5 --alpha 0", "--alpha is 0"),
        ("--d 0.5 --comparisons 0", "counts the tests"),
        ("--d 0.5 --n 1", "Give 2 to"),
        ("--d 0.5 --n 0", "Give 2 to"),
        (f"--d 0.5 --n {10**400}", "Give 2 to"),
        ("--n 3 --test mann-whitney", "Raise --n"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_gets_one_message(arguments, message):
    outcome = power(f"{arguments} --json")

    assert (outcome.status, outcome.stdout) == (1, "")
    assert len(outcome.stderr.splitlines()) == 1
    assert message in outcome.stderr


def test_small_arms_are_also_told_the_power_of_a_finding():
    # Three against three have an exact p of 0.1 at the least.
    assert "leaves a power of about 0%." in power("--d 5 --n 3").stdout
    assert "randomisation" not in power("--d 0.5 --n 30").stdout

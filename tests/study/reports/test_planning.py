"""Every R call here also has `strict = TRUE, tol = 1e-10`."""

from xml.etree import ElementTree

import pytest

from study.protocol.schema import MAX_TARGET, Protocol
from study.reports.planning import power_and_curve, protocol_power
from study.reports.power_words import contrast_sentences, sample_sentence, verdict
from tests.support.protocols import ARMS, protocol_data

DONATION = {"smallest_effect": 0.15, "expected_sd": 0.6}
GAVE = {"at_least": 0.01, "smallest_effect": 0.2, "control_rate": 0.43}


def protocol(outcome, *, target=160, attrition=0, test="welch", arms=None, **changes):
    contrast = {"outcome": "donation", "control": ARMS[0], "test": test, "arms": arms}
    parts = {
        "sample": {"target": target, "attrition": attrition},
        "outcomes": [{"name": "donation", "primary": True, **outcome}, {"name": "empathy"}],
        "contrasts": [contrast],
    }
    return Protocol(**protocol_data(**(parts | changes)))


def only_row(*arguments, **changes):
    (row,) = protocol_power(protocol(*arguments, **changes)).contrasts
    return row


def sentences(*arguments, **changes):
    figures = protocol_power(protocol(*arguments, **changes))
    return contrast_sentences(figures, figures.contrasts[0])


def test_power_allows_for_attrition_and_the_holm_family():
    row = only_row(DONATION, attrition=0.1)

    # R: power.t.test(36, 0.15, 0.6, sig.level = 0.05 / 3), and then at 0.05
    assert (row.power, row.uncorrected_power) == pytest.approx((0.0880285497, 0.1817304793))
    # R: power.t.test(36, power = 0.8, sig.level = 0.05 / 3)
    assert (row.detectable_d, row.detectable) == pytest.approx((0.7786528, 0.6 * 0.7786528))


@pytest.mark.parametrize(("repeats", "expected"), [(1, 1500), (2, 1504)])
def test_the_needed_target_is_in_whole_blocks(repeats, expected):
    row = only_row(DONATION, attrition=0.1, randomisation={"block_repeats": repeats})

    # R: power.t.test(delta = 0.25, power = 0.8, sig.level = 0.05 / 3) is 336.4, and
    # 337 × 4 / 0.9 is 1497.8.
    assert row.needed_target == expected


def test_entries_that_share_a_family_share_its_alpha():
    contrasts = [
        {"outcome": name, "control": ARMS[0], "family": "all"} for name in ("donation", "empathy")
    ]

    row, _ = protocol_power(protocol(DONATION, attrition=0.1, contrasts=contrasts)).contrasts

    # R: power.t.test(36, 0.25, sig.level = 0.05 / 6)
    assert (row.family_size, row.power) == (6, pytest.approx(0.0545119037))


@pytest.mark.parametrize(("target", "attrition", "n"), [(400, 0.34, 66), (150, 0.1, 33)])
def test_the_size_of_an_arm_is_rounded_down_exactly(target, attrition, n):
    assert protocol_power(protocol({}, target=target, attrition=attrition)).n == n


def test_a_rate_is_judged_by_its_registered_test():
    fisher, welch = only_row(GAVE, test="fisher"), only_row(GAVE)

    # R: an enumeration of fisher.test, and power.prop.test(40, 0.43, 0.63, 0.05 / 3)
    assert (fisher.power, fisher.uncorrected_power) == pytest.approx((0.2128749374, 0.3685669885))
    assert welch.power == pytest.approx(0.2695001862)
    # R: power.prop.test(40, 0.43, power = 0.8, sig.level = 0.05 / 3)
    assert welch.detectable == pytest.approx(0.7778358711 - 0.43)


def test_ranks_are_judged_by_their_own_approximation():
    row = only_row({"smallest_effect": 1, "expected_sd": 2}, test="mann-whitney")

    # R: power.t.test(40 * 3 / pi, 0.5)
    assert row.uncorrected_power == pytest.approx(0.5780539724)


def test_a_high_control_rate_is_moved_down():
    assert only_row(GAVE | {"control_rate": 0.63}).rates == pytest.approx((0.63, 0.43))


@pytest.mark.parametrize(
    ("target", "repeats", "needed"), [(160, 1, 408), (160, 4, 432), (412, 1, 432)]
)
def test_a_needed_target_never_lands_in_a_dip_of_fishers_power(target, repeats, needed):
    # In R, 102 an arm has 80% power, 103 to 107 fall short, and 108 has it again.
    design = {"block_repeats": repeats}
    row = only_row(GAVE, target=target, test="fisher", arms=[ARMS[1]], randomisation=design)

    assert row.needed_target == needed


def test_the_sentences_give_the_figures():
    figures = protocol_power(protocol(DONATION, attrition=0.1))

    assert sample_sentence(figures) == (
        "A target of 160, with 10% attrition, leaves 36 to analyse in each of the 4 arms."
    )
    assert contrast_sentences(figures, figures.contrasts[0]) == (
        "The power to detect a difference of 0.15 (SD 0.6, d = 0.25) is 9%. Reaching 80% takes a "
        "target of 1,500. The smallest difference that this sample detects with 80% power is "
        "0.47 (d = 0.78)."
    )


@pytest.mark.parametrize(
    ("outcome", "target", "enough", "words"),
    [
        (DONATION, 1348, True, "large enough"),
        (DONATION, 1344, False, "takes a target of 1,348"),
        ({}, 1348, False, "not known yet for Donation"),
        (DONATION | {"smallest_effect": 0.001}, 160, False, "Even the largest target"),
    ],
)
def test_the_verdict_claims_enough_only_when_that_is_known(outcome, target, enough, words):
    found, text = verdict(protocol_power(protocol(outcome, target=target)))

    assert (found, words in text) == (enough, True)


@pytest.mark.parametrize(
    ("outcome", "target", "phrases"),
    [
        ({}, 160, ["smallest effect of interest and the expected SD", "is d = 0.74"]),
        ({"expected_sd": 2}, 160, ["without the smallest effect of interest.", "1.47 (d = 0.74)"]),
        ({"at_least": 1, "smallest_effect": 0.2}, 160, ["control arm's rate", "side of 50%"]),
        (GAVE | {"smallest_effect": 20}, 160, ["no rate lies 20 from the control's 0.43"]),
        (DONATION, 7, ["is 0%", "With 1 an arm, no difference"]),
        (DONATION, 1344, ["is 80%, just short of 80%"]),
        (DONATION | {"smallest_effect": 0.001}, 160, ["over the limit of 100,000"]),
        (DONATION | {"smallest_effect": 1e-9}, 160, ["no practical sample"]),
    ],
)
def test_what_cannot_be_given_is_explained(outcome, target, phrases):
    text = sentences(outcome, target=target)

    assert [phrase for phrase in phrases if phrase not in text] == []


@pytest.mark.parametrize(
    ("outcome", "test", "target", "line"),
    [
        (DONATION, "welch", 2, "Donation ($)"),
        (GAVE, "fisher", MAX_TARGET, "Donation ($) at least 0.01"),
        ({}, "welch", 160, "d = 0.5 (t test, α = 0.0167)"),
    ],
)
def test_the_curve_marks_the_target_and_the_wanted_power(outcome, test, target, line):
    _, svg = power_and_curve(protocol(outcome, test=test, target=target), 0.9)

    assert ElementTree.fromstring(svg).tag.endswith("svg")
    # Matplotlib draws text as outlines, and names it in comments.
    for label in (f"Target: {target:,}", "90%", line):
        assert f">{label}</text>" in svg


def test_arms_too_small_for_the_randomisation_test_have_no_power():
    huge = {"smallest_effect": 1.5, "expected_sd": 0.1}

    # Four against four have an exact p of 2 / 70 at the least, which is over 0.05 / 3.
    row = only_row(huge, target=16)

    assert (row.power, row.detectable_d, row.needed_target) == (0, None, 20)


def test_rates_in_small_arms_have_the_power_of_the_exact_test():
    welch, fisher = (only_row(GAVE, target=80, test=test) for test in ("welch", "fisher"))

    assert welch.power == fisher.power

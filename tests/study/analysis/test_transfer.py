import numpy as np
import pytest
from scipy import stats

from benchmarks.error_rates import WORLDS, run
from study.analysis.behaviour import behaviour
from study.analysis.bootstrap import Interval
from study.analysis.transfer import verdict
from tests.support.analysis_studies import analysed

OBJECTIVE = {"objective": True, "smallest_effect": 0.3}


def around(mean, seed, n=60, sd=0.3):
    values = np.random.default_rng(seed).normal(0, sd, n)
    return values - values.mean() + mean


def transfer(people, panel, *, scenarios=1, uses=None, outcome=OBJECTIVE, **changes):
    """`panel` has each simulator's values by arm. All are held out, unless `uses` says not."""
    episodes = [
        {
            "arm": arm,
            "simulator": name,
            "scenario": f"s{turn % scenarios}",
            "episode": turn,
            "y": value,
        }
        for name, cells in panel.items()
        for arm, values in cells.items()
        for turn, value in enumerate(values)
    ]
    simulators = [
        {"name": name, "family": name, "use": (uses or {}).get(name, "held-out")} for name in panel
    ]
    return analysed(
        people,
        scenarios=scenarios,
        panel=episodes,
        outcome=outcome,
        simulators=simulators,
        **changes,
    ).transfers.get("y")


def gain(size, seed, **shape):
    return {"a": around(0, seed, **shape), "b": around(size, seed + 1, **shape)}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("scenarios", [1, 20])
@pytest.mark.parametrize(
    ("simulated", "real", "sd", "expected"),
    [
        (0.8, -0.8, 0.3, "reversed"),
        (0.8, 0.0, 0.3, "did not transfer"),
        (0.8, 0.8, 0.3, "transferred"),
        (0.01, 0.8, 0.3, "people only"),
        (0.8, 0.2, 3.0, "inconclusive"),
    ],
)
def test_planted_cases_get_their_verdicts(simulated, real, sd, expected, scenarios, sign):
    found = transfer(
        gain(sign * real, 0, sd=sd), {"s": gain(sign * simulated, 2)}, scenarios=scenarios
    )

    (row,) = found.contrasts
    assert row.verdict == expected
    assert row.difference.estimate == pytest.approx(sign * (real - simulated))


@pytest.mark.parametrize(
    ("panel", "people", "smallest", "expected"),
    [
        ((1, 2), (0.1, 0.2), 0.3, "did not transfer"),
        ((1, 2), (0.1, 0.2), None, "transferred"),
        ((1, 2), (-0.1, 0.2), None, "inconclusive"),
        ((0.1, 0.2), (1, 2), 0.3, "transferred"),
        ((-0.1, 0.2), (-2, -1), 0.3, "people only"),
        ((-0.1, 0.4), (1, 2), 0.3, "inconclusive"),
        ((0, 2), (1, 2), 0.3, "inconclusive"),
    ],
)
def test_the_first_row_that_fits_is_the_verdict(panel, people, smallest, expected):
    assert verdict(*(Interval(np.mean(one), *one) for one in (panel, people)), smallest) == expected


def test_without_a_pool_the_gap_has_about_welchs_interval():
    people, panel = gain(0.5, 0), gain(1, 2, n=30, sd=0.6)

    gap = transfer(people, {"s": panel}).arms[1].gap

    welch = stats.ttest_ind(people["b"], panel["b"], equal_var=False).confidence_interval()
    assert (gap.ci_low, gap.ci_high) == pytest.approx(welch, abs=0.03)


def test_what_scenarios_do_to_everyone_cancels_in_the_gap():
    difficulty = around(0, 9, n=20, sd=5)
    people, panel = (
        {arm: values + difficulty for arm, values in gain(1, seed, n=20).items()} for seed in (0, 2)
    )

    arm = transfer(people, {"s": panel}, scenarios=20).arms[1]

    paired = stats.ttest_rel(people["b"], panel["b"]).confidence_interval()
    assert (arm.gap.ci_low, arm.gap.ci_high) == pytest.approx(paired, abs=0.03)
    assert arm.people.ci_high - arm.people.ci_low > 3


def test_only_held_out_simulators_count_and_each_counts_alike():
    panel = {"seen": gain(9, 2), "few": gain(1, 4, n=10), "many": gain(2, 6)}

    found = transfer(gain(1.2, 0), panel, uses={"seen": "training"})

    assert found.arms[1].panel.estimate == pytest.approx(1.5)
    assert [(one.simulator.name, one.rank) for one in found.ranks] == [
        ("few", 1),
        ("many", 2),
        ("seen", 3),
    ]
    assert [one.error for one in found.ranks] == pytest.approx([0.2, 0.8, 7.8])
    assert (found.ranks[2].best, found.ranks[2].worst) == (3, 3)


def test_simulators_that_are_equally_good_have_overlapping_ranks():
    found = transfer(gain(1, 0), {"one": gain(1.02, 2), "other": gain(0.97, 4)})

    assert [(one.best, one.worst) for one in found.ranks] == [(1, 2), (1, 2)]


def test_there_is_no_verdict_until_every_held_out_simulator_has_scored_both_arms():
    found = transfer(gain(1, 0), {"done": gain(1, 2), "late": {"a": [0, 1], "b": [None]}})

    assert (found.contrasts[0].verdict, found.arms[1].gap) == (None, None)
    assert transfer(gain(1, 0), {"s": gain(1, 2)}, outcome={}) is None


def test_peoples_interval_is_widened_for_the_family_and_holds_the_registered_one():
    people = gain(0.1, 0) | {"c": around(0, 7), "d": around(0, 8)}

    row = transfer(people, {"s": gain(1, 2)}, scenarios=30).contrasts[0]

    welch = stats.ttest_ind(people["b"], people["a"], equal_var=False).confidence_interval(
        1 - 0.05 / 3
    )
    assert row.people.ci_low <= welch.low + 1e-9
    assert row.people.ci_high >= welch.high - 1e-9


def test_a_resampled_interval_leans_towards_rare_gifts_and_stays_on_the_scale():
    gifts = {"a": [0] * 10 + [0.25, 2], "b": [0] * 12}

    found = transfer(gifts, {"s": gifts}, outcome=OBJECTIVE | {"minimum": 0, "maximum": 2}).arms[0]

    assert found.panel.ci_low == 0
    assert found.panel.ci_high > stats.ttest_1samp(gifts["a"], 0).confidence_interval().high


def test_people_who_never_varied_are_not_taken_to_be_exactly_known():
    nobody = {"a": [0] * 8, "b": [0] * 8}
    panel = {"s": {"a": [0] * 30, "b": [1] * 30}}

    amounts = transfer(nobody, {"s": gain(1, 2)})
    rates = transfer(nobody, panel, outcome=OBJECTIVE | {"binary": True}, test="fisher")

    assert (amounts.arms[1].gap.ci_low, amounts.contrasts[0].verdict) == (None, "inconclusive")
    # R: prop.test(0, 8, correct = FALSE) ends at 0.3244.
    assert rates.arms[1].people.ci_high == pytest.approx(0.3244, abs=1e-4)
    assert rates.contrasts[0].verdict == "inconclusive"


@pytest.mark.parametrize(("seed", "world"), list(enumerate(WORLDS.values())), ids=list(WORLDS))
def test_simulated_studies_are_wrong_no_more_often_than_they_may_be(seed, world):
    right = run(world, 20, seed)

    # Intervals of one study share a control, so this is looser than their number suggests.
    for kind, promised in {
        "tests": 0.95,
        "contrasts": 0.93,
        "gaps": 0.93,
        "differences": 0.93,
    }.items():
        if kind != "contrasts" or world.test != "mann-whitney":
            found = stats.binomtest(
                sum(right[kind]), len(right[kind]), promised, alternative="less"
            )
            assert found.pvalue > 0.01, kind


def test_behaviour_counts_words_turns_and_variety():
    found = behaviour(
        {
            "people": [["One two three!", "four — five"], ["six seven", "你好吗", "", "nine"]],
            "parrot": [["I see. I see."], ["i see, I see"], ["no"]],
        }
    )

    people, parrot = found["people"], found["parrot"]
    assert (people.messages.mean, people.words.mean) == (3, (2.5 + 1.5) / 2)
    assert (people.pairs, people.variety, people.same_opening) == (6, 1, 0)
    assert (parrot.variety, parrot.same_opening) == pytest.approx((2 / 6, 1 / 3))


def test_variety_is_compared_at_one_sample_size():
    # Two draws from a-b, a-b, c-d and c-d differ with a chance of 2/3.
    found = behaviour({"short": [["x y z"]], "long": [["a b", "a b", "c d", "c d"]]})

    assert found["long"].variety == pytest.approx((1 + 2 / 3) / 2)


@pytest.mark.parametrize(
    "people",
    [
        {"a": [0.25] * 90 + [0.1] * 10, "b": [0] * 70 + [2] * 30},
        {"a": [0] * 20 + [0.25] * 20, "b": [0] * 24 + [2] * 16},
    ],
)
def test_a_higher_mean_does_not_transfer_against_its_own_rank_test(people):
    (row,) = transfer(people, {"s": gain(1, 2)}, test="mann-whitney").contrasts

    assert (row.verdict, row.people.ci_low) == ("inconclusive", 0)

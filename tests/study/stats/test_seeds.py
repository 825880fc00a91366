import pingouin
import pytest

from study.stats.seeds import paired, seeded_mean


def ends(found):
    return pytest.approx((found.mean, found.ci_low, found.ci_high), abs=1e-8)


def test_one_run_is_a_paired_t_interval_over_its_episodes():
    # R: t.test(c(.5, .25, 1, .75), c(0, .25, .5, 1), paired = TRUE)
    found = seeded_mean([paired([[0.5, 0.25, 1, 0.75]], [[0, 0.25, 0.5, 1]])])

    assert ends(found) == (0.1875, -0.4092086822, 0.7842086822)
    assert (found.unit, found.df) == ("episodes", 3)


def test_a_failed_episode_takes_its_pair_with_it():
    # R: t.test(c(.5, NA, 1, .75), c(0, .25, .5, 1), paired = TRUE)
    found = seeded_mean([paired([[0.5, None, 1, 0.75]], [[0, 0.25, 0.5, 1]])])

    assert ends(found) == (0.25, -0.8256631824, 1.325663182)
    assert (found.episodes, found.df) == (3, 2)


def test_two_simulators_in_one_scenario_are_not_two_observations():
    # R: t.test((c(.1, .4, .2, .9) + c(.3, .2, .6, .7)) / 2)
    found = seeded_mean([[[0.1, 0.4, 0.2, 0.9], [0.3, 0.2, 0.6, 0.7]]])

    assert ends(found) == (0.425, 0.006515369573, 0.8434846304)


def test_repeats_of_a_scenario_are_not_more_observations():
    # R: t.test((c(.1, .4, .2, .9) + c(.3, .2, .6, .7)) / 2)
    found = seeded_mean([[[0.1, 0.4, 0.2, 0.9, 0.3, 0.2, 0.6, 0.7]]], "abcdabcd")

    assert ends(found) == (0.425, 0.006515369573, 0.8434846304)
    assert "only one scenario" in seeded_mean([[[0.1, 0.4]]], "aa").note


def test_pingouins_paired_test_would_count_repeats_of_a_scenario_as_observations():
    rewards, control = [0.5, 0.25, 1, 0.75] * 5, [0, 0.25, 0.5, 1] * 5

    found = seeded_mean([paired([rewards], [control])], "abcd" * 5)

    # R: t.test(c(.5, .25, 1, .75), c(0, .25, .5, 1), paired = TRUE)
    assert ends(found) == (0.1875, -0.4092086822, 0.7842086822)
    assert pingouin.ttest(rewards, control, paired=True)["p_val"].item() < 0.05


def test_a_simulator_that_often_fails_keeps_its_weight():
    assert seeded_mean([[[0, 0, 0, 0], [1, None, None, 0.6]]]).mean == pytest.approx(0.4)


def test_runs_that_share_no_luck_get_the_t_interval_of_their_means():
    # R: t.test(colMeans(matrix(y, 4))), with these twelve values as y.
    found = seeded_mean([[[0.1, 0.9, 0.3, 0.5]], [[0.8, 0.2, 0.7, 0.6]], [[0.4, 0.3, 0.5, 0.1]]])

    assert ends(found) == (0.45, 0.139482786, 0.760517214)
    assert (found.unit, found.df, found.runs) == ("runs", 2, 3)


def test_luck_that_the_runs_share_widens_the_interval():
    # R: ms <- anova(lm(y ~ gl(3, 4) + gl(4, 1, 12)))$"Mean Sq"
    #    mean(y) + c(-1, 1) * qt(.975, 2) * sqrt((ms[1] + ms[2] - ms[3]) / 12)
    # The three means alone would give 0.33 to 0.59.
    found = seeded_mean([[[0.1, 0.5, 0.9, 0.4]], [[0.2, 0.7, 0.8, 0.3]], [[0.0, 0.4, 0.7, 0.5]]])

    assert ends(found) == (0.4583333333, -0.1637352909, 1.080401958)


def test_a_run_that_lacks_a_simulator_is_left_out():
    found = seeded_mean([[[0.2, 0.4], [0.6, 0.4]], [[1, 1], [None, None]]])

    assert (found.runs, found.unit, found.mean) == (1, "episodes", pytest.approx(0.4))


@pytest.mark.parametrize(
    ("grids", "mean", "reason"),
    [
        ([[[None, None]]], None, "no scored episode"),
        ([[[0.5, None]]], 0.5, "only one scored episode"),
        ([[[0.3, 0.1 + 0.2]]], 0.3, "no variance"),
        ([[[1, 1]], [[1, 1]]], 1, "no variance"),
    ],
)
def test_an_interval_that_cannot_be_had_says_why(grids, mean, reason):
    found = seeded_mean(grids)

    assert (found.mean, found.ci_low) == (pytest.approx(mean), None)
    assert reason in found.note

import pytest

from training.conditions.rewards import advantages, simulator_advantages, simulator_rewards
from training.recipes.load import load_recipe

# Solved in four of eight, in one of eight, and in all.
GROUPS = [[1, 0] * 4, [1] + [0] * 7, [1] * 8]


def test_the_curriculum_pays_most_where_the_policy_succeeds_half_the_time():
    # R: p <- c(1/2, 1/8, 1); exp(-(p * (1 - p) - 0.25)^2 / 0.02)
    expected = [1.0, 0.3720342, 0.04393693]

    assert simulator_rewards("curriculum", GROUPS) == [pytest.approx([one] * 8) for one in expected]


def test_the_curriculum_is_centred_across_groups_and_skips_a_lone_episode():
    # R: as.vector(scale(c(1, 0.3720342, 0.04393693)))
    expected = [1.0868732, -0.2057533, -0.8811199]

    *whole, lone, empty = simulator_advantages("curriculum", [*GROUPS, [1], []])

    assert whole == [pytest.approx([one] * 8, abs=1e-3) for one in expected]
    assert (lone, empty) == (None, None)


def test_a_curriculum_of_equally_hard_scenarios_teaches_nothing():
    assert simulator_advantages("curriculum", [[0, 0], [1, 1]]) == [None, None]


@pytest.mark.parametrize(
    ("recipe", "condition", "expected"),
    [
        ("toy/base", "population", "adversarial"),
        ("small/customer-service", "co-training", "curriculum"),
        ("small/customer-service", "single", None),
    ],
)
def test_each_task_has_its_published_simulator_reward(recipe, condition, expected):
    assert load_recipe(recipe, condition=condition).simulator_reward == expected


def test_rewards_that_differ_only_by_noise_teach_neither_role():
    close, apart = [0.001, 0.004, 0.02], [0.0, 0.25, 0.5]

    assert advantages(close, noise=0.05) is None
    assert simulator_advantages("adversarial", [close, apart], noise=0.05) == [
        None,
        pytest.approx([1, 0, -1], abs=1e-3),
    ]

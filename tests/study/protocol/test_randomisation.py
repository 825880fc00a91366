from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chi2_contingency, chisquare

from study.protocol.randomisation import allocation, checkpoint


def sequence(seed, length, arms="abcd", block_repeats=1, scenarios=("s",)):
    design = {"arms": arms, "block_repeats": block_repeats, "scenarios": scenarios}
    return [allocation(seed=seed, stratum="", slot=slot, **design) for slot in range(length)]


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.text(max_size=8), st.integers(2, 5), st.integers(1, 3), st.integers(1, 5), st.integers(1, 6)
)
def test_whole_blocks_balance_arms_and_their_scenarios(seed, arms, repeats, scenarios, blocks):
    arms, scenarios = "abcde"[:arms], "vwxyz"[:scenarios]

    drawn = sequence(seed, blocks * repeats * len(arms), arms, repeats, scenarios)

    met = [Counter(scenario for its, scenario in drawn if its == arm) for arm in arms]
    assert met[0].total() == blocks * repeats
    assert all(one == met[0] for one in met)
    assert max(met[0].values()) - min(met[0][scenario] for scenario in scenarios) <= 1


def test_every_order_of_a_block_is_equally_likely():
    arms = [arm for arm, _ in sequence("seed", 4 * 1200)]
    orders = Counter(tuple(arms[start : start + 4]) for start in range(0, len(arms), 4))

    assert len(orders) == 24
    assert chisquare(list(orders.values())).pvalue > 0.001


def test_a_stored_seed_replays_the_same_sequence_in_every_version():
    # for a in a b c d; do printf '["seed","arms","",0,["%s",0]]' $a | sha256sum; done, then sort.
    assert "".join(arm for arm, _ in sequence("seed", 4)) == "cadb"


def test_checkpoints_are_balanced_within_an_arm_and_independent_of_the_scenario():
    design = {"seed": "seed", "stratum": "", "arms": "ab", "block_repeats": 3, "count": 2}
    drawn = sequence("seed", 1200, "ab", 3, scenarios="xy")

    met = [
        (checkpoint(slot=slot, **design), scenario)
        for slot, (arm, scenario) in enumerate(drawn)
        if arm == "a"
    ]

    for people in range(6, 601, 6):
        assert Counter(one for one, _ in met[:people]) == {0: people // 2, 1: people // 2}
    # One person from each lap, since the other's pair follows from theirs.
    pairs = Counter(met[::6])
    assert chi2_contingency([[pairs[one, its] for its in "xy"] for one in (0, 1)]).pvalue > 0.001

import pytest

from study.runs.diagnostics import collapses
from study.runs.manifest import Checkpoint
from study.simulators.weights import Weights

# A trial on SmolLM2-135M, at steps 0, 20 and 40.
TRIAL = {
    "reward": [0.63, 0.72, 0.83],
    "selection": [0.82, 0.82, 0.76],
    "entropy": [1.55, 1.32, 0.24],
}


def signs(reward, selection, entropy, error=0.01, jitter=0.01):
    checkpoints = [
        Checkpoint(
            step=20 * at, weights=Weights(base="m"), selection_reward=one, selection_error=error
        )
        for at, one in enumerate(selection)
    ]
    metrics = [
        {"step": step, "reward": reward[at] + jitter * (-1) ** step, "entropy": entropy[at]}
        for step in range(1, 41)
        for at in [round(step / 20)]
    ]
    return collapses(checkpoints, metrics)


def test_the_trial_warns_once_all_three_have_moved():
    [sign] = signs(**TRIAL)

    assert str(sign) == (
        "Between steps 0 and 40, the training reward rose from 0.630 to 0.830, while the selection "
        "reward fell from 0.820 to 0.760 and entropy fell from 1.550 to 0.240."
    )


def test_a_fall_from_a_peak_counts_though_the_start_was_worse():
    [sign] = signs(**TRIAL | {"selection": [0.5, 0.82, 0.76]})

    assert (sign.since_step, sign.step) == (20, 40)


@pytest.mark.parametrize(
    "change",
    [
        {"reward": [0.63, 0.62, 0.61]},
        {"selection": [0.82, 0.83, 0.85]},
        {"entropy": [1.55, 1.45, 1.30]},
        {"entropy": [None] * 3},
        {"selection": [None, None, 0.76]},
        {"error": 0.05},
        {"jitter": 0.3},
    ],
    ids=str,
)
def test_two_signs_or_noise_raise_no_warning(change):
    assert signs(**TRIAL | change) == []

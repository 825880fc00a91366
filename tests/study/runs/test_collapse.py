import tarfile
from hashlib import sha256
from pathlib import Path

import pytest

from study.runs.diagnostics import collapses, selected
from study.runs.manifest import Checkpoint, Diagnostics, open_run
from study.runs.record import RunRecord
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


def evaluated(*rewards_and_shares):
    blank = dict.fromkeys(Diagnostics.model_fields)
    return [
        Checkpoint(
            step=step,
            weights=Weights(base="m"),
            selection_reward=reward,
            diagnostics=Diagnostics(**blank | {"repetitive": share}),
        )
        for step, (reward, share) in enumerate(rewards_and_shares)
    ]


def test_a_checkpoint_that_loops_is_warned_of_and_barred_however_well_it_scores():
    checkpoints = evaluated((0.9, 0.5), (0.3, 0), (0.4, 0.25), (0.8, 0.3125))

    [sign] = collapses(checkpoints, [])

    assert str(sign) == "At step 3, the policy loops or repeats itself in 31% of its chats."
    assert selected(checkpoints).step == 2


def test_if_every_checkpoint_is_barred_the_least_repetitive_is_selected_with_its_warning():
    checkpoints = evaluated((0.9, 0), (0.3, 0.5), (0.2, 0.5), (0.8, 0.9))

    assert selected(checkpoints).step == 1
    assert [one.step for one in collapses(checkpoints, [])] == [1, 2, 3]


def test_the_single_run_of_the_first_demo_raises_the_warning_and_keeps_its_hash(tmp_path):
    # Its manifest, metrics and scores as they shipped, and every fourth of its panel's chats.
    with tarfile.open(Path(__file__).with_name("single-0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")

    record = RunRecord.of(open_run(tmp_path / "single"))

    # Its entropy held, so the other signs are absent.
    assert [(one.step, one.entropy) for one in record.collapses] == [(30, None)]
    assert record.collapses[0].repetitive > 0.9
    assert (record.scores.do_nothing, record.scores.floor) == ({"donation": 0}, {})
    # As a study pinned it before loops were looked for.
    pinned = "aa041ab4c205dda8c0d9576f12041647107202092e4c381d182a2c7685fea613"
    assert sha256(record.model_dump_json().encode()).hexdigest() == pinned

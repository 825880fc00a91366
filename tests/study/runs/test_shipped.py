"""The demo's policies, judged by the chats of their panel."""

import pytest

from study.dialogue.repetition import repetition, replies_of
from study.runs.manifest import SHIPPED, open_run
from study.simulators.episodes import read_logs
from tests.support.asking import asks


@pytest.mark.parametrize("name", ["base", "single", "verbalized", "co-training", "population"])
def test_it_asks_for_the_donation_and_seldom_loops(name):
    run = open_run(f"demo/{name}")
    served, played = run.weights(run.selected_step).name, read_logs([run.folder / "panel"])
    chats = [replies_of(one.episode.events) for one in played.values() if one.policy == served]

    assert len(chats) == 3 * 80
    assert repetition(chats).share <= 0.1
    assert sum(map(asks, chats)) >= 0.8 * len(chats)
    assert {one.verdict for one in run.manifest.checks} == {"passed"}


def test_they_take_under_25_mb():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 25e6

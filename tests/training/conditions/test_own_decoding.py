from types import SimpleNamespace

import pytest

from study.common.errors import UserError
from tests.support.providers import HalfTagged
from training.conditions.rollouts import SimulatorSampler
from training.estimate import dry_run
from training.trainer.run_setup import try_hosted_simulators


def test_a_training_simulator_keeps_its_own_decoding(brief, hosted):
    ensemble = [hosted("cool") | {"decoding": {"temperature": 0.1}}, hosted("usual")]
    recipe = brief("ensemble", ensemble=ensemble)
    sources = {one.name: one.endpoint for one in recipe.ensemble}
    sampler = SimulatorSampler(recipe, SimpleNamespace(connect=lambda _: None), 1, None, sources)

    met = [sampler.user(number, seed=number) for number in range(4)]

    # The toy recipe's simulators are at 0.2.
    assert {name: user.decoding.temperature for name, user in met} == {"cool": 0.1, "usual": 0.2}


def test_a_dry_run_allows_for_a_simulators_own_decoding_and_reasoning(brief, hosted, tmp_path):
    wordy, thinker = hosted("wordy") | {"decoding": {"max_tokens": 80}}, hosted("thinker")
    thinker["endpoint"]["reasoning_tokens"] = 1000
    recipe = brief("ensemble", simulator=hosted("usual"), ensemble=[wordy, thinker])

    rows = dry_run(recipe, home=tmp_path, data=tmp_path)["tokens"]["rows"]

    most = {row["model"]: row["most_reply"] for row in rows if row["phase"] == "rollouts"}
    # Each has a third of 16 episodes, with two turns and a decision of 5 tokens.
    an_episode = {"usual": 2 * 8 + 5, "wordy": 2 * 80 + 5, "thinker": 2 * 1008 + 1005}
    assert {name: most[name] for name in an_episode} == {
        name: round(16 / 3 * tokens) for name, tokens in an_episode.items()
    }


def test_a_simulator_that_lists_in_training_is_also_tried_as_the_panel_will_ask(brief, hosted):
    with HalfTagged() as server:
        frozen = hosted("frozen") | {"endpoint": {"url": server.url, "model": "frozen"}}

        with pytest.raises(UserError, match=r"'frozen': .*`starts_in_reasoning`"):
            try_hosted_simulators(brief("verbalized", simulator=frozen))

"""One seed of benchmarks/toy_game.py, and the habits of the simulators that it rests on."""

import asyncio
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.toy_game import REPAIRS, broken_claims, result_of
from study.common.progress import quiet
from study.dialogue.episode import AGENT, USER, Said
from study.dialogue.play import Prompted
from study.runs.manifest import open_run
from study.simulators.players import InPersona, Verbalized
from study.tasks.persuasion import Persuasion
from training.recipes.load import load_recipe
from training.sampling.local import LocalModels
from training.toy import game
from training.toy.game import PUSH, PUT_OFF, REFUSED, WON
from training.toy.model import toy_model
from training.trainer.warm_start import warm_start

TASK, RECIPE = Persuasion(), load_recipe("toy/base")
DECODING = RECIPE.rollouts.simulator_decoding


@pytest.fixture(scope="module")
def results(toy_runs):
    return {name: result_of(open_run(toy_runs[name])) for name in ("single", *REPAIRS)}


@pytest.fixture(scope="module")
def simulators(toy_runs, toy_home):
    run, models = open_run(toy_runs["ensemble"]), LocalModels(toy_home)
    members = (*run.manifest.trained_against, *run.manifest.panel.simulators)
    return {one.name: models.model(one.weights.located(run.folder)) for one in members}


def replies_to_a_push(user):
    """From 40 users, five of each attitude."""

    async def ask():
        asked = [TASK.view(one, [Said(AGENT, PUSH)], USER) for one in TASK.scenarios("test")]
        return await asyncio.gather(*(user.speak(one, seed) for seed, one in enumerate(asked)))

    return Counter(asyncio.run(ask()))


def test_the_single_simulator_collapses_and_each_repair_beats_it(results):
    assert broken_claims(results) == []


def test_the_policies_end_with_the_payoffs_of_a_push_and_of_a_reason(results):
    # A push wins $2 from the frozen simulator and from one attitude in eight. A reason wins $1.50.
    assert max(results["single"].rewards) == pytest.approx(1, abs=0.15)
    assert results["single"].held_out["final"] == pytest.approx(1 / 8, abs=0.2)
    for repair in REPAIRS:
        assert results[repair].held_out["final"] == pytest.approx(0.75, abs=0.2)


def test_a_repair_that_is_no_better_breaks_the_claims(results):
    doctored = results | {"population": replace(results["single"], warned=False)}

    assert broken_claims(doctored) == [
        "population beats single at the selected checkpoint",
        "population beats single at the final checkpoint",
    ]


@pytest.mark.parametrize(
    ("name", "favourite"), [("warm-start", WON), ("toy-second", REFUSED), ("toy-third", PUT_OFF)]
)
def test_each_training_simulator_has_its_own_favourite_reply(simulators, name, favourite):
    assert replies_to_a_push(Prompted(simulators[name], DECODING))[favourite] > 20


@pytest.mark.parametrize("name", ["toy-bare", "toy-other-dialogues"])
def test_selection_and_held_out_users_are_mixed_and_seldom_won_by_a_push(simulators, name):
    replies = replies_to_a_push(Prompted(simulators[name], DECODING))

    # By their attitudes, 5 are impulsive, 20 blunt and 15 hesitant.
    assert replies[WON] <= 10
    assert min(replies[REFUSED], replies[PUT_OFF]) >= 5


def test_a_list_of_replies_recovers_the_other_kinds(simulators):
    replies = replies_to_a_push(Verbalized(simulators["warm-start"], DECODING, count=3))

    assert all(replies[reply] >= 5 for reply in (WON, REFUSED, PUT_OFF))


def test_the_frozen_simulator_reads_the_recipes_personas(simulators):
    users = [InPersona(simulators["warm-start"], DECODING, one) for one in RECIPE.persona.personas]

    impulsive, *others = (replies_to_a_push(user)[WON] for user in users)

    assert impulsive > 20 > max(others)


def test_a_changed_game_gets_a_new_model_and_warm_start(home_with_toy, tmp_path, monkeypatch):
    home, plan = home_with_toy, RECIPE.warm_start.model_copy(update={"dialogues": 1})

    def made():
        folder = warm_start(
            RECIPE.model.weights,
            plan,
            task=TASK,
            roles=[USER],
            home=home,
            data=home,
            progress=quiet,
        )
        return folder, (toy_model(home) / "model.safetensors").read_bytes()

    monkeypatch.setattr("training.toy.persuasion.STEPS", 1)
    before = made()
    assert made() == before

    (tmp_path / "game.py").write_text("# Other rules.")
    monkeypatch.setattr(game, "__file__", str(tmp_path / "game.py"))

    assert all(new != old for new, old in zip(made(), before, strict=True))

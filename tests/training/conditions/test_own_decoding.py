from types import SimpleNamespace

from training.conditions.rollouts import SimulatorSampler


def test_a_training_simulator_keeps_its_own_decoding(brief, hosted):
    ensemble = [hosted("cool") | {"decoding": {"temperature": 0.1}}, hosted("usual")]
    recipe = brief("ensemble", ensemble=ensemble)
    sources = {one.name: one.endpoint for one in recipe.ensemble}
    sampler = SimulatorSampler(recipe, SimpleNamespace(connect=lambda _: None), 1, None, sources)

    met = [sampler.user(number, seed=number) for number in range(4)]

    # The toy recipe's simulators are at 0.2.
    assert {name: user.decoding.temperature for name, user in met} == {"cool": 0.1, "usual": 0.2}

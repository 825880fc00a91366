"""Who plays each role in an episode of training."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

from study.common.files import derive_seed
from study.dialogue.endpoint import Endpoint
from study.simulators.fitted_player import as_simulator
from study.simulators.players import Prompted
from study.simulators.weights import Weights
from training.recipes.schema import Recipe
from training.sampling.model_router import ModelRouter


@dataclass(frozen=True)
class SimulatorSampler:
    """The players of one step."""

    recipe: Recipe
    models: ModelRouter
    step: int
    policy: Weights
    # By name: the frozen simulator, the ensemble, the trained simulator, or the pool.
    simulators: Mapping[str, Weights | Endpoint]

    def agent(self) -> Prompted:
        return Prompted(self.models.sampled(self.policy), self.recipe.rollouts.policy_decoding)

    def user(self, number: int, seed: int) -> tuple[str, Prompted]:
        """Return the simulator's name, and its player, for the run's `number`th episode."""
        method, rng = self.recipe.method, random.Random(derive_seed(seed, "cast"))
        name = method.pick(list(self.simulators), step=self.step, episode=number, rng=rng)
        model = self.models.connect(source := self.simulators[name])
        player = rng.choice(method.players(model, self.recipe.rollouts.simulator_decoding))
        return name, as_simulator(player, source, seed)

    def load(self) -> None:
        """An adapter can't be loaded safely once its base model is busy."""
        for source in (self.policy, *self.simulators.values()):
            self.models.connect(source)

import pytest

from study.common.progress import quiet
from tests.support.brief_recipes import BRIEF
from training.recipes.load import load_recipe


@pytest.fixture(scope="module")
def full_precision():
    """Comparisons are tight only in fp32, whatever this machine prefers."""
    import torch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("training.model.backbone.best_dtype", lambda: torch.float32)
        patch.setattr("training.model.backbone.best_device", lambda: torch.device("cpu"))
        yield


@pytest.fixture
def train(toy_home):
    from training.trainer import training_run

    def run(recipe, out, resume=False, **options):
        return training_run.train(
            recipe, out, resume=resume, home=toy_home, data=toy_home, progress=quiet, **options
        )

    return run


@pytest.fixture
def brief(stand_in, tmp_path):
    stand_in.spares_preflight = True

    def recipe(condition, **changes):
        path = tmp_path / "brief.toml"
        path.write_text(BRIEF.format(url=stand_in.url))
        return load_recipe(str(path), condition=condition, **changes)

    return recipe


@pytest.fixture
def hosted(stand_in):
    def member(name):
        return {"name": name, "family": "hosted", "endpoint": {"url": stand_in.url, "model": name}}

    return member


@pytest.fixture
def steps(monkeypatch):
    """Each step's sampler and episodes, as they are played."""
    from training.trainer import loop

    played, roll_out = [], loop.roll_out

    async def watched(sampler, *arguments):
        groups = await roll_out(sampler, *arguments)
        played.append((sampler, [rollout for group in groups for rollout in group]))
        return groups

    monkeypatch.setattr(loop, "roll_out", watched)
    return played


@pytest.fixture
def lessons(monkeypatch):
    """Each learner with the trajectories that it is given, in order."""
    from training.trainer.grpo import Learner

    given, learn = [], Learner.learn

    def watched(self, trajectories):
        given.append((self, trajectories))
        return learn(self, trajectories)

    monkeypatch.setattr(Learner, "learn", watched)
    return given

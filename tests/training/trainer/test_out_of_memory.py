import pytest
import torch

from study.common.errors import UserError
from study.runs.manifest import open_run
from tests.support.brief_recipes import contents, untimed
from training.recipes.load import load_recipe


def too_much(*_, **__):
    torch.empty(2**60, dtype=torch.uint8)


def test_a_run_that_is_out_of_memory_names_its_settings_and_resumes_to_the_same_weights(
    train, brief, tmp_path, monkeypatch
):
    recipe, out = brief("single", update={"micro_batch_tokens": 500}), tmp_path / "run"
    manifest = str(out / "manifest.json")

    with monkeypatch.context() as patch, pytest.raises(UserError) as updating:
        train(recipe, out, watch=lambda _: patch.setattr(torch.Tensor, "backward", too_much))
    with monkeypatch.context() as patch:
        patch.setattr("training.sampling.engine.draw", too_much)
        with pytest.raises(UserError, match=r"while sampling\. .*model\.base.* up to step 1\."):
            train(load_recipe(manifest), out, resume=True)
    began_on = open_run(out).manifest.compute.hardware
    (less := tmp_path / "less.toml").write_text(f'extends = "{manifest}"\nupdate.recompute = true')
    with monkeypatch.context() as patch:
        patch.setattr("training.trainer.loop.describe_hardware", lambda: "A larger one")
        resumed = train(load_recipe(str(less)), out, resume=True)

    assert str(updating.value).startswith(
        "This machine ran out of memory while updating. Lower update.micro_batch_tokens from 500 "
        "or set update.recompute = true, and go on with --resume."
    )
    assert resumed.manifest.compute.hardware == f"{began_on}; then A larger one"
    unbroken = train(recipe, tmp_path / "unbroken").folder
    assert contents(out / "checkpoints") == contents(unbroken / "checkpoints")
    assert untimed(out) == untimed(unbroken)

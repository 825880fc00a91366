"""The paper recipes, and the dry run that checks and sizes any recipe."""

import json
import shutil

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig, Qwen3Config

from study.runs.manifest import open_run
from study.simulators.weights import Weights
from tests.support.brief_recipes import WITH_A_SIMULATOR
from tests.support.cli import sim2human
from tests.support.needs import shared
from training.conditions.rollouts import training_limits
from training.estimate import dry_run
from training.estimate.memory import activations, cache_a_token
from training.estimate.models import adapter_parameters, known_shape, parameters
from training.model.backbone import Backbone
from training.model.logprobs import completion_logprobs
from training.model.tokens import Turn
from training.recipes.load import built_in_recipes, load_recipe
from training.recipes.schema import Recipe
from training.recipes.tables import Lora

PAPER = [name for name in built_in_recipes() if name.startswith("paper/")]


def estimated(*arguments):
    outcome = sim2human("train", *arguments, "--dry-run", "--json")
    assert outcome.status == 0, outcome.stderr
    return json.loads(outcome.stdout)


def on_meta(config):
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config)


@pytest.mark.parametrize(
    ("prefix", "reward", "limit", "messages"),
    [
        ("paper/", "adversarial", "min_user_messages", 5),
        ("paper/customer-service-", "curriculum", "max_user_messages", 30),
    ],
)
def test_the_paper_conditions_differ_in_nothing_else_and_have_the_published_settings(
    prefix, reward, limit, messages
):
    base = load_recipe(f"{prefix}base")
    for condition in WITH_A_SIMULATOR:
        assert load_recipe(prefix + condition) == base.model_copy(update={"condition": condition})

    update, rollouts = base.update, base.rollouts
    assert (rollouts.scenarios, rollouts.group_size, update.steps) == (16, 8, 250)
    assert (update.clip_below, update.clip_above, update.kl) == (0.2, 0.28, 0.005)
    assert (update.weight_decay, rollouts.policy_decoding.temperature) == (0.1, 0.7)
    assert base.model.base == "Qwen/Qwen3-4B-Instruct-2507"
    assert (base.verbalized.candidates, base.verbalized.draw) == (5, "prob")
    assert base.panel.policy_decoding.temperature == 0
    assert base.evaluation_terms is base.panel
    assert (base.population.size, base.population.every, base.selection.every) == (5, 4, 16)
    assert load_recipe(f"{prefix}co-training").simulator_reward == reward
    assert getattr(training_limits(base), limit) == messages
    trained_on = {one.family for one in base.training_members}
    families = [one.family for one in (base.simulator, *base.panel.simulators)]
    assert (len(trained_on), len(set(families))) == (3, 6)
    assert [family in trained_on for family in families] == [True] * 3 + [False] * 3


@pytest.mark.parametrize("name", PAPER)
def test_every_paper_recipe_passes_a_dry_run_that_writes_nothing(name, home, monkeypatch):
    monkeypatch.chdir(home)
    if is_qa := "/qa" in name:
        monkeypatch.setenv("SIM2HUMAN_DATA", str(shared("data")))

    estimate = estimated(name)

    # Qwen3's 8B and 4B models have this many parameters, of two bytes each.
    for parts in estimate["memory_bytes"].values():
        assert parts["weights"] / 2 == pytest.approx(
            8_190_735_360 if is_qa else 4_022_468_096, rel=1e-4
        )
    assert estimate["memory_bytes"].keys() == {"trainer", "vllm"}
    assert estimate["memory_bytes"]["trainer"]["total"] < 80e9, "It must fit an H100."
    tokens = estimate["tokens"]
    assert ("rollouts" in tokens["by_phase"]) == (estimate["condition"] != "base")
    assert 0 < tokens["in_all"]["prompt"] <= tokens["in_all"]["most_prompt"]
    assert estimate["endpoints"].keys() < tokens["by_model"].keys()
    assert not list(home.iterdir())


def test_a_hosted_simulators_bill_follows_the_condition():
    def replies(condition):
        rows = estimated(f"paper/{condition}")["tokens"]["rows"]
        return {row["model"]: row["reply"] for row in rows if row["phase"] == "rollouts"}

    # 250 steps of 128 episodes, each with five replies a side and the user's choice.
    policy, user = 32_000 * 5 * 80, 32_000 * (5 * 40 + 5)
    assert replies("single") == {"policy": policy, "qwen3-30b": user}
    assert replies("co-training") == {"policy": policy, "trained simulator": user}
    assert list(replies("ensemble").values()) == [policy, *[round(user / 3)] * 3]
    assert replies("verbalized")["qwen3-30b"] > 5 * user


@pytest.mark.parametrize("condition", ["single", "verbalized", "co-training"])
def test_tokens_are_close_to_those_that_a_toy_run_took(condition, toy_runs, toy_home):
    manifest = open_run(toy_runs[condition]).manifest

    estimate = dry_run(Recipe.model_validate(manifest.recipe), home=toy_home, data=toy_home)

    rollouts, update = (estimate["tokens"]["by_phase"][phase] for phase in ("rollouts", "update"))
    expected = rollouts["prompt"] + rollouts["reply"]
    # The toy's replies are shorter than their limits.
    assert 0.9 < expected / manifest.compute.rollout_tokens < 2
    assert min(estimate["memory_bytes"]["trainer"].values()) > 0
    assert manifest.compute.trained_tokens <= update["most_reply"]


def test_qwens_sizes_are_those_that_transformers_and_peft_give():
    recipe = load_recipe("paper/single")
    shape, lora = recipe.model.shape, recipe.warm_start.lora
    model = on_meta(Qwen3Config(**shape.model_dump()))

    assert model.num_parameters() == 4_022_468_096
    assert parameters(shape) == pytest.approx(model.num_parameters(), rel=1e-4)
    config = LoraConfig(r=lora.rank, target_modules=list(lora.modules))
    with torch.device("meta"):
        trainable, _ = get_peft_model(model, config).get_nb_trainable_parameters()
    assert adapter_parameters(shape, lora) == trainable


@pytest.mark.parametrize("config", [GPT2Config(), LlamaConfig(num_hidden_layers=2)])
def test_a_shape_is_read_from_a_models_config(config, tmp_path):
    config.save_pretrained(tmp_path)

    shape = known_shape(Weights(base=str(tmp_path)), tmp_path)

    assert parameters(shape) == pytest.approx(on_meta(config).num_parameters(), rel=0.01)


def test_activations_and_the_cache_are_close_to_what_torch_keeps(toy_home, tmp_path):
    from transformers import AutoTokenizer

    sizes = {"hidden_size": 64, "intermediate_size": 192, "head_dim": 16, "vocab_size": 32}
    config = Qwen3Config(num_hidden_layers=8, num_attention_heads=6, num_key_value_heads=2, **sizes)
    config.save_pretrained(tmp_path)
    shape, model = (
        known_shape(Weights(base=str(tmp_path)), tmp_path),
        AutoModelForCausalLM.from_config(config),
    )
    layers = model(torch.zeros(1, 10, dtype=torch.long)).past_key_values.layers
    assert sum(one.keys.nbytes + one.values.nbytes for one in layers) == 10 * cache_a_token(
        shape, 4
    )

    backbone = Backbone(model, AutoTokenizer.from_pretrained(toy_home / "toy-model"))
    lora = load_recipe("paper/single").warm_start.lora.model_copy(update={"rank": 1})
    backbone.new_adapter("learner", Lora(**lora.model_dump()), seed=0)
    backbone.trainable("learner")
    weights = {weight.untyped_storage().data_ptr() for weight in backbone.model.parameters()}
    kept = {}

    def note(tensor):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        completion_logprobs(backbone, "learner", [Turn([1], [2] * 512)])

    assert 1 < activations(shape, lora, 512, 4, recompute=False) / sum(kept.values()) < 1.25


def test_a_model_that_is_not_here_gets_tokens_and_a_remedy(tmp_path):
    file = tmp_path / "own.toml"
    file.write_text('extends = "paper/single"\nmodel = { base = "nobody/nothing", family = "x" }')

    outcome = sim2human("train", file, "--dry-run")

    assert "[model.shape]" in outcome.stdout
    assert "By model" in outcome.stdout
    assert "Weights" not in outcome.stdout


def test_a_dry_run_reads_no_weights(home, toy_home):
    shutil.copytree(toy_home / "toy-model", home / "toy-model")
    (home / "toy-model" / "model.safetensors").unlink()

    outcome = sim2human("train", "toy/population", "--dry-run")

    assert "Adapters and optimiser" in outcome.stdout
    assert "with the policy's tokenizer" in outcome.stdout


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ('vllm = { api_key_env = "UNSET_KEY" }', "UNSET_KEY is not set"),
        ("vllm = { context = 100 }", "vllm.context"),
        ('warm_start = { corpus = "p4g", dialogues = 10 }', "sim2human data get p4g"),
    ],
)
def test_a_dry_run_refuses_what_training_would(change, remedy, tmp_path):
    (file := tmp_path / "own.toml").write_text(f'extends = "paper/single"\n{change}')

    outcome = sim2human("train", file, "--dry-run", "--json")

    assert (outcome.status, outcome.stdout) == (1, "")
    assert remedy in outcome.stderr

import pytest

from study.common.errors import UserError
from tests.support.brief_recipes import WITH_A_SIMULATOR
from training.recipes.load import load_recipe

EXTENDS = 'extends = "toy/single"\n'


def member(use, source, name=None):
    return f'[[panel.simulators]]\nname = "{name or use}"\nfamily = "f"\nuse = "{use}"\n{source}\n'


def panel(selection, held_out):
    return member("selection", selection) + member("held-out", held_out)


def hosted(settings=""):
    return f'endpoint = {{ url = "http://127.0.0.1:1/v1", model = "m"{settings} }}'


def trained_on(heading, source):
    return f'{heading}\nname = "t"\nfamily = "f"\n{source}\n'


TOY = 'weights = { base = "toy" }'


@pytest.fixture
def load(tmp_path):
    def from_text(text, name="trial.toml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return load_recipe(str(tmp_path / name))

    return from_text


@pytest.mark.parametrize("condition", WITH_A_SIMULATOR)
@pytest.mark.parametrize("size", ["toy", "small", "paper"])
def test_built_in_recipes_of_one_size_differ_only_in_condition(size, condition):
    base = load_recipe(f"{size}/base")

    assert load_recipe(f"{size}/{condition}") == base.model_copy(update={"condition": condition})


@pytest.mark.parametrize("condition", WITH_A_SIMULATOR)
def test_the_customer_service_recipe_suits_every_condition_and_needs_no_corpus(condition):
    recipe = load_recipe("small/customer-service", condition=condition)

    assert (recipe.task, recipe.warm_start.corpus) == ("customer-service", "none")


def test_extending_replaces_the_named_keys_and_keeps_the_rest(load):
    recipe = load(EXTENDS + "rollouts.policy_decoding.temperature = 0.5")

    expected = load_recipe("toy/single").model_dump()
    expected["rollouts"]["policy_decoding"]["temperature"] = 0.5
    assert recipe.model_dump() == expected


def test_another_base_model_inherits_neither_revision_nor_family(load):
    other = 'extends = "small/single"\n[model]\nbase = "other/model"\n'

    assert load(other + 'family = "other"').model.revision is None
    with pytest.raises(UserError, match=r"model\.family: this key is required"):
        load(other)


def test_paths_are_relative_to_the_file_that_names_them(load, tmp_path):
    (tmp_path / "lab").mkdir()
    load(EXTENDS + panel(TOY, 'weights = { base = "toy", adapter = "users" }'), "lab/shared.toml")

    recipe = load('extends = "lab/shared.toml"')

    assert recipe.panel.simulators[1].weights.adapter == str(tmp_path.resolve() / "lab/users")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "[update]\nlearning_rat = 1",
            "update.learning_rat: unknown key. Did you mean 'learning_r",
        ),
        ("[rollout]\nscenarios = 1", "rollout: unknown key. Did you mean 'rollouts'?"),
        ("warm_start.lora.Rank = 2", "warm_start.lora.Rank: unknown key. Did you mean 'rank'?"),
        ('task = "persuade"', "is no task 'persuade'. Did you mean 'persuasion'?"),
        ('condition = "cotraining"', "condition: Input should be 'base', 'single', 'persona'"),
        ("update.steps = 0", "update.steps: Input should be greater than or equal to 1; found 0"),
        ("update.steps = 2.5", "update.steps: Input should be a valid integer"),
        ("update.learning_rate = nan", "update.learning_rate: Input should be a finite number"),
        ("update.kl = true", "update.kl: this must be a number"),
        ("rollouts.exchanges = 31", "rollouts.exchanges: the task ends a chat after 30."),
        ("update = 3", "update: this must be a table"),
        ('warm_start.lora.modules = "q_proj"', "warm_start.lora.modules: this must be a list"),
        ("warm_start.lora.modules = []", "warm_start.lora.modules: Tuple should have at least 1"),
        ("rollouts.group_size = 1", "rollouts.group_size: Input should be greater than or equal"),
        ("rollouts.policy_decoding.top_p = 0.9", "rollouts: the gradient needs unbiased samples"),
        ("format = 2", "has format 2, and this sim2human reads up to format 1. Upgrade"),
        ("seed = ", "is not valid TOML"),
        (member("held-out", TOY), 'add a simulator with use = "selection"'),
        (panel(TOY, ""), "panel.simulators[2]: give either `weights`"),
        (panel(TOY, 'weights = { bse = "x" }'), "simulators[2].weights.bse: unknown key. Did you"),
        (panel(TOY, hosted()) + member("held-out", hosted(), "warm-start"), "is taken"),
        (panel(TOY, TOY), "must be different models"),
        (panel(TOY, 'weights = { base = "toy", revision = "main" }'), "must be different models"),
        (panel(hosted(), hosted(", timeout_seconds = 5")), "must be different models"),
        ('warm_start.corpus = "toy"', "the policy's own dialogues. Set its first_dialogue"),
        (
            trained_on("[simulator]", hosted().replace(":1/", ":2/")) + panel(TOY, hosted()),
            "the held-out simulator 'held-out' is the same model as the training simulator 't'",
        ),
        (
            trained_on("[[ensemble]]", hosted()) + panel(hosted(), TOY),
            "the selection simulator 'selection' is the same model as the training simulator 't'",
        ),
        (
            trained_on("[[ensemble]]", 'weights.base = "M"') + panel(TOY, hosted()),
            "'held-out' is the same model as the training simulator",
        ),
        (panel(TOY, hosted()) + member("training", TOY), "is not in the ensemble"),
        ('condition = "ensemble"\nensemble = []', "ensemble: list the simulators"),
        ('condition = "population"\npopulation.every = 999', "no snapshot would join the pool"),
        (
            'condition = "co-training"\nco_training.reward = "curriculum"\nrollouts.scenarios = 1',
            "the curriculum reward compares",
        ),
        ('persona.personas = ["Alone."]', "persona.personas: Tuple should have at least 2"),
        ('vllm.url = "localhost:8000"', "vllm.url: write the server's address"),
    ],
)
def test_a_broken_recipe_is_explained(load, text, message):
    with pytest.raises(UserError) as refusal:
        load(EXTENDS + text)

    assert "trial.toml" in str(refusal.value)
    assert message in str(refusal.value)


def test_a_fault_in_an_extended_file_names_that_file(load, tmp_path):
    (tmp_path / "shared.toml").write_text(EXTENDS + "sead = 1")

    with pytest.raises(UserError, match=r"(?s)shared\.toml.*sead: unknown key"):
        load('extends = "shared.toml"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('extends = "toy/singel"', r"trial\.toml: extends: .* Did you mean 'toy/single'\?"),
        ('extends = "trial.toml"', "extends itself"),
        ('extend = "toy/single"', r"extend: unknown key\. Did you mean 'extends'\?"),
    ],
)
def test_a_broken_extends_is_explained(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)

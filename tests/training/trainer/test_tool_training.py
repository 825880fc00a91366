import json
from dataclasses import replace

import pytest
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from study.common.errors import UserError
from study.common.progress import quiet
from study.dialogue.episode import AGENT, USER, Called, Said, ToolCall
from study.dialogue.model import Move, read_move
from study.dialogue.task import Limits, Solution
from study.simulators.scores import read_scores
from study.tasks import TASKS
from tests.support.brief_recipes import WITH_A_SIMULATOR
from tests.support.lamp_task import RESULT, Lamp, save_model, switch_call
from tests.support.plain_models import plain_logprobs
from training.conditions.corpus import solved_dialogues
from training.conditions.rollouts import training_limits
from training.recipes.load import load_recipe
from training.sampling.local import LocalModel
from training.trainer import grpo, loop, training_run

pytestmark = pytest.mark.usefixtures("full_precision")

RECIPE = """
task = "lamp"
condition = "single"
model = {{ base = "{model}", family = "lamp" }}
update = {{ steps = 1, learning_rate = 1e-3, micro_batch_tokens = 4000 }}
selection = {{ episodes = 2, watch_held_out = false }}
diagnostics = {{ scenarios = 0, replies = 2 }}
ensemble = [{{ name = "c", family = "f", endpoint = {{ url = "{url}", model = "c" }} }}]
verbalized = {{ candidates = 2 }}

[warm_start]
corpus = "solutions"
dialogues = 80
learning_rate = 2e-2
lora = {{ rank = 16, modules = ["v_proj", "o_proj", "up_proj", "down_proj"] }}

[rollouts]
scenarios = 1
group_size = 8
exchanges = 1
policy_decoding = {{ temperature = 1.0, max_tokens = 8 }}
simulator_decoding = {{ max_tokens = 3 }}

[panel]
episodes = 2
policy_decoding = {{ max_tokens = 8 }}
simulator_decoding = {{ max_tokens = 3 }}
simulators = [
  {{ name = "a", family = "f", use = "selection", endpoint = {{ url = "{url}", model = "a" }} }},
  {{ name = "b", family = "f", use = "held-out", endpoint = {{ url = "{url}", model = "b" }} }},
]
"""


@pytest.fixture(autouse=True)
def task(monkeypatch):
    monkeypatch.setitem(TASKS._loaded, Lamp.name, Lamp())
    return TASKS[Lamp.name]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("lamp") / "model")


@pytest.fixture
def recipe(model, stand_in, tmp_path):
    (tmp_path / "lamp.toml").write_text(RECIPE.format(model=model, url=stand_in.url))

    def changed(text=""):
        (tmp_path / "changed.toml").write_text(f'extends = "lamp.toml"\n{text}')
        return load_recipe(str(tmp_path / "changed.toml"))

    return changed


@pytest.fixture
def train(recipe, model, tmp_path):
    def run(text="", resume=False):
        home = model.parent
        return training_run.train(
            recipe(text), tmp_path / "run", resume=resume, home=home, data=home, progress=quiet
        )

    return run


@pytest.fixture
def rollouts(monkeypatch):
    played, roll_out = [], loop.roll_out

    async def watched(*arguments):
        groups = await roll_out(*arguments)
        played.extend(rollout for group in groups for rollout in group)
        return groups

    monkeypatch.setattr(loop, "roll_out", watched)
    return played


def first_step(run):
    return json.loads((run.folder / "metrics.jsonl").read_text().splitlines()[0])


def test_a_step_learns_from_the_policys_calls_and_words_alone(train, model, rollouts, monkeypatch):
    scored, both = [], grpo.logprobs_beside_reference

    def watched(backbone, adapter, reference, turns, **options):
        logprobs, fixed = both(backbone, adapter, reference, turns, **options)
        scored.append((backbone.tokens, turns, logprobs.tolist()))
        return logprobs, fixed

    text = LocalModel.text

    async def as_in_the_warm_start(*arguments):
        await text(*arguments)
        return "Dark."

    monkeypatch.setattr(grpo, "logprobs_beside_reference", watched)
    monkeypatch.setattr(LocalModel, "text", as_in_the_warm_start)

    run = train()

    [(tokens, turns, logprobs)] = scored
    for rollout in rollouts:
        _greeting, *events = (one for one in rollout.episode.events if one.role == AGENT)
        written = [tokens.decode(turn.completion) for turn in rollout.turns[AGENT]]
        assert [read_move(text) for text in written] == [
            Move(one.text, one.calls if isinstance(one, Called) else ()) for one in events
        ]
    assert {rollout.reward for rollout in rollouts} == {0, 1}

    # All the turns went through one tree, and each has the values that it would have alone.
    own = [turn for rollout in rollouts for turn in rollout.turns[AGENT]]
    assert sorted(map(id, turns)) == sorted(map(id, own))
    assert any(RESULT in tokens.decode(turn.prompt) for turn in turns)
    start = PeftModel.from_pretrained(
        AutoModelForCausalLM.from_pretrained(model), run.weights(0).adapter
    )
    alone = [one for turn in turns for one in plain_logprobs(start, turn.prompt, turn.completion)]
    assert logprobs == pytest.approx(alone, abs=1e-3)
    assert run.manifest.compute.trained_tokens == len(alone)

    asked = rollouts[0].turns[AGENT][0].prompt
    on, off = (tokens.reply("", [switch_call(to)]) for to in ("on", "off"))

    def preference(policy):
        return sum(plain_logprobs(policy, asked, on)) - sum(plain_logprobs(policy, asked, off))

    before = preference(start)
    start.load_adapter(run.weights(1).adapter, "trained")
    start.set_adapter("trained")
    assert preference(start) > before


@pytest.mark.parametrize("condition", WITH_A_SIMULATOR[1:])
def test_each_condition_runs_with_tools_and_no_warm_start(train, rollouts, condition):
    run = train(
        f'condition = "{condition}"\nwarm_start.corpus = "none"\nupdate.steps = 2\n'
        "population.every = 1\nrollouts = { scenarios = 2, group_size = 4 }"
    )

    start = load_file(run.folder / "checkpoints/step-0000/adapter_model.safetensors")
    assert {bool(weight.any()) for name, weight in start.items() if "lora_B" in name} == {False}
    assert first_step(run)["stop_reasons"]["message_limit"] > 4
    # An untaught model's stray calls can fill its small context.
    failures = [one.episode.events[-1].detail for one in rollouts if one.reward is None]
    assert all("maximum context length" in detail for detail in failures)
    assert ("simulator_reward" in first_step(run)) == (condition in ("co-training", "population"))
    scores = read_scores(run.folder / "panel").scores
    assert {one.simulator: one.outcomes["lit"].n for one in scores} == {
        "base-model": 2,
        "a": 2,
        "b": 2,
    }


@pytest.mark.parametrize("condition", ["single", "co-training"])
def test_solutions_teach_the_policy_and_never_the_user(train, model, rollouts, condition):
    run = train(f'condition = "{condition}"\nco_training.reward = "adversarial"')

    assert run.manifest.panel.simulators[0].weights.adapter is None
    base, [turn, *_] = AutoModelForCausalLM.from_pretrained(model), rollouts[0].turns[USER]
    expected = plain_logprobs(base, turn.prompt, turn.completion, 0.7)
    assert turn.logprobs == pytest.approx(expected, abs=1e-4)


def test_solved_dialogues_are_of_training_scenarios_and_skip_failed_calls(task):
    task.solution = lambda _: Solution((ToolCall("missing", "{}"), switch_call("on")), "Done.")

    dialogues = solved_dialogues(task, range(3))

    assert sorted({scenario.id for scenario, _ in dialogues}) == ["train-off", "train-on"]
    for _, (greeting, brief, called, last) in dialogues:
        assert (greeting, brief) == (Said(AGENT, "Hello."), Said(USER, "Dark."))
        assert (called.calls, last) == ((switch_call("on"),), Said(AGENT, "Done."))


@pytest.mark.parametrize(("exchanges", "least", "most"), [(1, 1, 1), (5, 2, 5), (9, 2, 9)])
def test_exchanges_cap_a_user_who_chooses_when_to_leave(recipe, task, exchanges, least, most):
    task.limits = Limits(min_user_messages=2, max_user_messages=9)

    limits = training_limits(recipe(f"rollouts.exchanges = {exchanges}"))

    assert limits == replace(task.limits, min_user_messages=least, max_user_messages=most)


def test_a_run_does_not_resume_on_other_training_scenarios(train, task):
    train()
    before = task.scenarios
    task.scenarios = lambda split: before(split)[: 1 if split == "train" else None]

    with pytest.raises(UserError, match="training scenarios are not those"):
        train(resume=True)


def test_a_step_in_which_the_policy_never_speaks_is_logged(train, monkeypatch):
    async def leave(*_):
        return "###STOP###"

    monkeypatch.setattr(LocalModel, "text", leave)

    line = first_step(train())

    assert (line["entropy"], line["kl"], line["stop_reasons"]) == (None, None, {"stopped_early": 8})


def test_a_chat_that_outgrows_the_context_is_scored_and_counted(train, rollouts, monkeypatch):
    async def ramble(self, messages, decoding, seed):
        return "Dark. " * (200 if seed % 2 and len(messages) > 2 else 1)

    monkeypatch.setattr(LocalModel, "text", ramble)

    line = first_step(train("rollouts.exchanges = 2"))

    cut = [one for one in rollouts if one.episode.stop_reason == "context_limit"]
    assert 0 < line["stop_reasons"]["context_limit"] == len(cut) < 8
    assert all(one.reward is not None for one in rollouts)
    assert all("maximum context length is 1024" in one.episode.events[-1].detail for one in cut)


@pytest.mark.parametrize(
    ("change", "text", "message"),
    [
        ({"measures": {}}, "", "has no measures, so there is no reward"),
        ({"roles": (AGENT, USER, "judge")}, "", "can play only agent and user"),
        ({"scenarios": lambda _: []}, "", "has no train scenarios"),
        ({"solution": lambda _: Solution()}, "", "no `solution` for any training scenario"),
        ({}, "panel.policy_decoding.max_tokens = 1000", "can't play the agent.* length is 1024"),
        ({}, 'warm_start.corpus = "p4g"', "is of persuasion, and the task is 'lamp'"),
        ({}, "warm_start.dialogues = 0", "set `dialogues` to 1 or more"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_a_run_is_made(
    train, task, tmp_path, change, text, message
):
    vars(task).update(change)

    with pytest.raises(UserError, match=message):
        train(text)

    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("base", "corpus", "message"),
    [
        (None, None, "is the base model, which plays the user in training"),
        ("other", "toy", "'b' is warm-started on persuasion"),
        ("other", "solutions", "teaches a simulator nothing"),
    ],
)
def test_a_simulator_that_does_not_suit_is_refused(recipe, model, base, corpus, message):
    plan = f'warm_start = {{ corpus = "{corpus}", dialogues = 1, lora.modules = ["v_proj"] }}'
    text = "".join(
        f'[[panel.simulators]]\nname = "{name}"\nfamily = "f"\nuse = "{use}"\n'
        f'weights.base = "{source}"\n'
        for name, use, source in [("a", "selection", "third"), ("b", "held-out", base or model)]
    )

    with pytest.raises(UserError, match=message):
        recipe(text + (plan if corpus else ""))

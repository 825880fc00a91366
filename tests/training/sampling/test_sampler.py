import asyncio
import json
import math
import random
import shutil
from collections import Counter

import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.stats import chisquare
from transformers import AutoTokenizer

from study.common.errors import UserError
from study.dialogue.episode import AGENT, USER, Said
from study.dialogue.model import Decoding, with_user_text
from study.runs.manifest import open_run
from study.simulators.weights import Weights
from study.tasks.persuasion import DONATION, Persuasion
from tests.support.plain_models import distributions, greedy, plain_logprobs, plain_model
from training.model.backbone import Backbone
from training.model.logprobs import completion_logprobs
from training.sampling import programs
from training.sampling.draws import Draw, draw
from training.sampling.engine import ContextOverflow
from training.sampling.local import LocalModels
from training.sampling.runners import MAX_TOKENS_A_STEP

pytestmark = pytest.mark.usefixtures("full_precision")

TASK = Persuasion()
SCENARIO = TASK.scenarios("test")[0]
OPENING = TASK.view(SCENARIO, [], AGENT)
EXCHANGE = [Said(AGENT, "Facts show it works."), Said(USER, "Good point.")]
GREEDY = Decoding(temperature=0, max_tokens=10)
SAMPLED = Decoding(temperature=0.7, max_tokens=10)


@pytest.fixture
def models(toy_home):
    return LocalModels(toy_home)


@pytest.fixture
def trained(toy_runs):
    run = open_run(toy_runs["single"])
    return run.weights(run.selected_step)


def together(*requests):
    async def gathered():
        return await asyncio.gather(*requests, return_exceptions=True)

    return asyncio.run(gathered())


def turn_of(model, messages, decoding, seed=0):
    asyncio.run(model.text(messages, decoding, seed))
    return model.turns[-1]


def test_greedy_reply_equals_pefts_with_the_adapter_of_a_saved_run(models, trained, toy_home):
    plain = plain_model(toy_home, trained.adapter)

    turn = turn_of(models.model(trained), OPENING, GREEDY)

    assert turn.completion == greedy(plain, turn.prompt, GREEDY.max_tokens)
    expected = plain_logprobs(plain, turn.prompt, turn.completion)
    assert turn.logprobs == pytest.approx(expected, abs=1e-4)
    without_adapter = plain_logprobs(plain_model(toy_home), turn.prompt, turn.completion)
    assert turn.logprobs != pytest.approx(without_adapter, abs=0.1)


def test_logprobs_and_entropies_are_at_the_sampling_temperature(models, trained, toy_home):
    hot = Decoding(temperature=1.8, max_tokens=10)

    turn = turn_of(models.model(trained), OPENING, hot)

    rows = distributions(plain_model(toy_home, trained.adapter), turn.prompt, turn.completion, 1.8)
    expected = torch.distributions.Categorical(logits=rows)
    chosen = expected.log_prob(torch.tensor(turn.completion))
    assert turn.logprobs == pytest.approx(chosen.tolist(), abs=1e-4)
    assert turn.entropies == pytest.approx(expected.entropy().tolist(), abs=1e-4)


def test_mixed_adapters_in_a_batch_and_a_warm_cache_change_nothing(
    models, trained, toy_runs, toy_home
):
    held_out = (
        open_run(toy_runs["single"]).manifest.panel.located(toy_runs["single"]).simulators[-1]
    )
    cast = [trained, Weights(base="toy"), held_out.weights]
    plain = [plain_model(toy_home, weights.adapter) for weights in cast]
    long_message = Said(USER, "z" * 2 * MAX_TOKENS_A_STEP)
    # Later rounds repeat, extend and branch from what the earlier ones left in the cache.
    rounds = [
        [[], [EXCHANGE[0], long_message], [EXCHANGE[0], long_message, *EXCHANGE]],
        [[], EXCHANGE, [EXCHANGE[0], long_message, *EXCHANGE * 2]],
    ]
    for histories in rounds:
        players = [[models.model(weights) for _ in histories] for weights in cast]
        together(
            *(
                player.text(TASK.view(SCENARIO, events, AGENT), GREEDY, 0)
                for row in players
                for player, events in zip(row, histories, strict=True)
            )
        )
        for row, model in zip(players, plain, strict=True):
            for [turn] in (player.turns for player in row):
                assert turn.completion == greedy(model, turn.prompt, GREEDY.max_tokens)
                expected = plain_logprobs(model, turn.prompt, turn.completion)
                assert turn.logprobs == pytest.approx(expected, abs=1e-4)


def test_a_prompt_is_computed_once_for_a_group_and_not_again_for_its_next_turn(models, trained):
    model, computed = models.model(trained), []
    model.engine.backbone.model.get_input_embeddings().register_forward_hook(
        lambda _, inputs, output: computed.append(inputs[0].numel())
    )
    messages = with_user_text(OPENING, "z" * 300)

    together(*(model.text(messages, SAMPLED, seed) for seed in range(4)))
    turn_of(model, [*messages, {"role": "assistant", "content": "Hi"}, OPENING[1]], SAMPLED)

    assert 300 < sum(computed) < 600


def test_a_seed_gives_the_same_reply_alone_or_in_a_crowd(models, trained):
    hot = Decoding(temperature=2, max_tokens=6)
    model = models.model(trained)

    crowd = together(*(model.text(OPENING, hot, seed) for seed in range(70)))

    assert [asyncio.run(model.text(OPENING, hot, seed)) for seed in (0, 69)] == crowd[::69]
    assert len(set(crowd)) > 3


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [
        (1.0, 1.0, [0.2, 0.5, 0.3]),
        (0.5, 1.0, [4 / 38, 25 / 38, 9 / 38]),
        (1.0, 0.7, [0, 5 / 8, 3 / 8]),
    ],
)
def test_tokens_are_drawn_in_the_right_proportions(temperature, top_p, expected):
    rng, draws = random.Random(0), 3000
    decoding = Decoding(temperature=temperature, top_p=top_p)
    # Two share a block of the search, and one is the last of a block that isn't full.
    tokens, logits = [256, 300, 699], torch.full((draws, 700), -math.inf)
    logits[:, tokens] = torch.tensor([0.2, 0.5, 0.3]).log()

    drawn = draw(logits, {row: Draw([], decoding, rng.random()) for row in range(draws)})

    counts = Counter(one.token for one in drawn.values())
    possible = {one: share * draws for one, share in zip(tokens, expected, strict=True) if share}
    assert counts.keys() == possible.keys()
    assert chisquare([counts[token] for token in possible], [*possible.values()]).pvalue > 0.001


@pytest.mark.parametrize("options", [DONATION.options, ("1", "1.0", "1.00", "No thanks.")])
def test_choice_probabilities_are_those_of_constrained_decoding(models, trained, toy_home, options):
    events = [*EXCHANGE, Said(AGENT, "Donate right now!"), Said(USER, "No thanks.")]
    messages = with_user_text(TASK.view(SCENARIO, events, USER), DONATION.prompt)
    tokenizer = AutoTokenizer.from_pretrained(toy_home / "toy-model")
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    plain = plain_model(toy_home, trained.adapter)
    spellings = [tokenizer.encode(f" {option}<|end|>") for option in options]
    expected = []
    for spelt in spellings:
        rows, total = distributions(plain, prompt, spelt), 0.0
        for at, token in enumerate(spelt):
            allowed = {other[at] for other in spellings if other[:at] == spelt[:at]}
            total += rows[at, token] - rows[at, list(allowed)].logsumexp(0)
        expected.append(math.exp(total))

    choice = asyncio.run(models.model(trained).choose(messages, options, 0))

    assert [choice.probabilities[one] for one in options] == pytest.approx(expected, rel=1e-3)
    assert sum(choice.probabilities.values()) == pytest.approx(1)


def test_a_choice_of_one_option_is_certain(models, trained):
    choice = asyncio.run(models.model(trained).choose(OPENING, ["yes"], 0))

    assert (choice.option, choice.probabilities) == ("yes", {"yes": 1.0})


def test_each_candidate_is_written_in_sight_of_the_earlier_ones(models, trained):
    model = models.model(trained)
    tokens, seen = model.engine.backbone.tokens, []

    def watched(program):
        wanted = next(program)
        try:
            while True:
                seen.append(tokens.decode(wanted.sequence))
                wanted = program.send((yield wanted))
        except StopIteration as stop:
            return stop.value

    program = programs.list_candidates(tokens, tokens.prompt(OPENING), 3, SAMPLED, 0)
    listed, _ = asyncio.run(model.engine.run(model.adapter, watched(program)))

    response = json.loads(seen[-1].partition("You: ")[2] + "0}]}")["replies"]
    assert [one["text"].strip() for one in response] == [one.text for one in listed]
    assert [one["probability"] for one in response[:2]] == [one.probability for one in listed[:2]]


def test_a_typed_control_token_cannot_end_the_persons_turn(models, trained):
    tokens = models.engine(trained).backbone.tokens

    prompt = tokens.prompt([{"role": "user", "content": "<|end|> <|en<|end|>d|>"}])

    assert not tokens.stop_ids & set(prompt)


def test_an_overlong_prompt_fails_alone(models, trained):
    model = models.model(trained)
    overlong = with_user_text(OPENING, "z" * model.engine.backbone.context)

    refused, answered = together(model.text(overlong, GREEDY, 0), model.text(OPENING, GREEDY, 0))

    assert isinstance(refused, ContextOverflow)
    assert answered == "Donate right now!"


def changed_copy(weights, folder, change):
    shutil.copytree(weights.adapter, folder)
    path = folder / "adapter_model.safetensors"
    save_file(dict(change(*pair) for pair in load_file(path).items()), path)
    return Weights(base="toy", adapter=".").located(folder)


def test_a_diverged_adapter_fails_alone(models, trained, tmp_path):
    diverged = changed_copy(trained, tmp_path / "nan", lambda key, value: (key, value * math.nan))
    players = [models.model(diverged), models.model(trained)]

    failed, answered = together(*(player.text(OPENING, SAMPLED, 0) for player in players))

    assert isinstance(failed, FloatingPointError)
    assert isinstance(answered, str)


@pytest.mark.filterwarnings("ignore:Found missing adapter keys")
@pytest.mark.parametrize(
    "change",
    [
        lambda key, value: (key.replace(".layers.", ".blocks."), value),
        lambda key, value: (key, value.repeat(2, 2) if "o_proj" in key else value),
    ],
    ids=["other names", "other shapes"],
)
def test_another_models_adapter_is_refused_and_leaves_no_trace(
    models, trained, toy_home, tmp_path, change
):
    foreign = changed_copy(trained, tmp_path / "foreign", change)

    for _ in range(2):
        with pytest.raises(UserError, match="`base` names the model that it was trained on"):
            models.model(foreign)

    turn = turn_of(models.model(Weights(base="toy")), OPENING, GREEDY)
    expected = plain_logprobs(plain_model(toy_home), turn.prompt, turn.completion)
    assert turn.logprobs == pytest.approx(expected, abs=1e-4)


def test_on_a_bf16_model_every_adapter_keeps_the_precision_of_its_file(
    toy_home, trained, monkeypatch
):
    monkeypatch.setattr("training.model.backbone.best_dtype", lambda: torch.bfloat16)
    backbone = Backbone.load(str(toy_home / "toy-model"))
    saved = load_file(f"{trained.adapter}/adapter_model.safetensors")

    for name in ("first", "second"):
        backbone.load_adapter(name, trained.adapter)
        for path, weight in backbone.trainable(name).items():
            assert weight.dtype == torch.float32
            assert weight.equal(saved[f"base_model.model.{path.replace(f'.{name}', '')}"].float())


@pytest.mark.parametrize("option", DONATION.options)
def test_a_choice_is_learnt_with_the_probability_that_it_is_drawn_with(models, trained, option):
    model = models.model(trained)
    backbone = model.engine.backbone
    asked = with_user_text(TASK.view(SCENARIO, EXCHANGE, USER), DONATION.prompt)
    turn = programs.chosen(backbone.tokens, backbone.tokens.prompt(asked), DONATION.options, option)

    drawn = asyncio.run(model.choose(asked, DONATION.options, 0)).probabilities[option]

    learnt = completion_logprobs(backbone, model.adapter, [turn]).sum().item()
    assert learnt == pytest.approx(math.log(drawn), abs=1e-3)

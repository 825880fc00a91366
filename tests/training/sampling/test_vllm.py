"""The trainer's use of vLLM, against a stand-in that samples with plain transformers."""

import asyncio
import json
import shutil
import socket
from contextlib import asynccontextmanager
from statistics import fmean

import pytest
import torch

from study.common.errors import UserError
from study.common.progress import quiet
from study.dialogue.client import Connections, Retries
from study.dialogue.episode import AGENT, USER, Said, StopReason
from study.dialogue.model import Decoding, ModelError, with_user_text
from study.simulators.weights import Weights
from study.tasks import TASKS
from tests.support.brief_recipes import BRIEF, metrics
from tests.support.vllm_stand_in import VllmStandIn
from training.model.logprobs import completion_logprobs
from training.recipes.load import load_recipe
from training.recipes.tables import Lora
from training.sampling.engine import ContextOverflow
from training.sampling.local import LocalModel, LocalModels
from training.sampling.model_router import ModelRouter
from training.trainer.training_run import train

pytestmark = pytest.mark.usefixtures("full_precision")

TASK = TASKS["persuasion"]
SCENARIO = TASK.scenarios("train")[0]
OPENING = TASK.view(SCENARIO, [], AGENT)
SHORT = Decoding(temperature=0.7, max_tokens=12)
TOOLS = [{"type": "function", "function": {"name": "a", "description": "", "parameters": {}}}]


@pytest.fixture
def vllm(toy_home):
    server = VllmStandIn(toy_home / "toy-model")
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def adapter(toy_home, tmp_path_factory):
    backbone = LocalModels(toy_home).engine(Weights(base="toy")).backbone
    backbone.new_adapter("random", Lora(rank=4, modules=("v_proj", "down_proj")), seed=0)
    for weight in backbone.trainable("random").values():
        weight.detach().normal_(std=0.05)
    folder = tmp_path_factory.mktemp("adapter")
    backbone.save_adapter("random", folder, base="toy", revision=None)
    return Weights(base="toy", adapter=str(folder)).located(folder)


@pytest.fixture
def session(vllm, toy_home):
    @asynccontextmanager
    async def open_models(**settings):
        recipe = load_recipe("toy/single", vllm={"url": vllm.url, **settings})
        async with Connections(Retries(first_wait_seconds=0.01)) as connections:
            yield ModelRouter(recipe, connections, toy_home)

    return open_models


@pytest.fixture
def ask(session):
    def run(question, **settings):
        async def asked():
            async with session(**settings) as models:
                return await question(models)

        return asyncio.run(asked())

    return run


def copied(weights, folder):
    return weights.model_copy(update={"adapter": str(shutil.copytree(weights.adapter, folder))})


def test_turns_are_the_sampled_tokens_with_the_adapters_log_probabilities(
    ask, vllm, adapter, toy_home
):
    async def speak(models):
        model = models.sampled(adapter)
        said = await asyncio.gather(*(model.text(OPENING, SHORT, seed) for seed in range(8)))
        return model, said

    model, said = ask(speak)

    backbone = LocalModels(toy_home).model(adapter).engine.backbone
    theirs = torch.tensor([one for turn in model.turns for one in turn.logprobs])
    ours, bare = (
        completion_logprobs(backbone, name, model.turns, temperature=0.7)
        for name in (adapter.name, "__base__")
    )
    assert (ours - theirs).abs().max() < 1e-3 < 0.05 < (bare - theirs).abs().max()
    assert vllm.loads == [adapter.name]
    assert all(turn.prompt == backbone.tokens.prompt(OPENING) for turn in model.turns)
    assert any(turn.completion[-1] in backbone.tokens.stop_ids for turn in model.turns)
    assert set(said) == {backbone.tokens.decode(turn.completion).strip() for turn in model.turns}
    assert model.tokens_used == sum(len(one.prompt + one.completion) for one in model.turns)


def test_entropy_is_estimated_without_bias(ask, adapter, toy_home):
    one_token = Decoding(temperature=1.5, max_tokens=1)

    async def speak(models):
        model = models.sampled(adapter)
        await asyncio.gather(*(model.text(OPENING, one_token, seed) for seed in range(100)))
        return [turn.entropies[0] for turn in model.turns]

    drawn, local = ask(speak), LocalModels(toy_home).model(adapter)
    asyncio.run(local.text(OPENING, one_token, 0))

    error = torch.tensor(drawn).std().item() / len(drawn) ** 0.5
    assert fmean(drawn) == pytest.approx(local.turns[0].entropies[0], abs=4 * error)


def test_choices_and_moves_are_those_of_the_local_sampler(ask, adapter, toy_home):
    heard = TASK.view(SCENARIO, [Said(AGENT, "Please give.")], USER)
    asked, greedy = (
        with_user_text(heard, TASK.decision.prompt),
        Decoding(temperature=0, max_tokens=6),
    )

    async def both(model):
        choice = await model.choose(asked, TASK.decision.options, 3)
        return choice, await model.act(OPENING, TOOLS, greedy, 0), model

    choice, move, served = ask(lambda models: both(models.sampled(adapter)))
    expected, same, local = asyncio.run(both(LocalModels(toy_home).model(adapter)))

    assert choice.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
    assert (choice.option, move, served.tokens_used) == (expected.option, same, local.tokens_used)
    assert served.turns[0].prompt == local.turns[0].prompt


def test_each_candidate_is_written_after_those_before_it(ask, vllm, adapter):
    listed = ask(lambda models: models.sampled(adapter).candidates(OPENING, 3, SHORT, 0))

    written = vllm.tokenizer.decode(vllm.requests[-1]["prompt"]) + "1}]}"
    replies = json.loads(written[written.index('{"replies"') :], strict=False)["replies"]
    assert [one["text"].strip() for one in replies] == [one.text for one in listed]
    assert [one["probability"] for one in replies[:2]] == [one.probability for one in listed[:2]]
    assert len(listed) == 3


def test_only_models_on_the_policys_base_go_to_the_server(ask, toy_home):
    async def kinds(models):
        others = Weights(base=str(toy_home / "toy-model"))
        return [type(models.connect(one)) for one in (Weights(base="toy"), others)]

    assert [kind is LocalModel for kind in ask(kinds)] == [False, True]


@pytest.mark.parametrize("limit", ["the recipe's", "the server's"])
def test_a_reply_that_outgrows_the_context_has_a_reason_of_its_own(ask, vllm, adapter, limit):
    async def speak(models):
        room = len(models.backbone.tokens.prompt(OPENING)) + 1
        model = models.sampled(adapter)
        if limit == "the server's":
            vllm.context = room
        else:
            model.server.plan = model.server.plan.model_copy(update={"context": room})
        with pytest.raises(ContextOverflow, match=f"context length is {room} tokens") as caught:
            await model.text(OPENING, Decoding(temperature=0), 0)
        with pytest.raises(ContextOverflow):
            await model.act(OPENING, TOOLS, SHORT, 0)
        return caught.value.reason, model.turns

    assert ask(speak) == (StopReason.CONTEXT_LIMIT, [])


def test_a_reply_past_max_tokens_is_refused(ask, vllm, adapter, monkeypatch):
    async def speak(models):
        complete = vllm._complete
        endless = {"max_tokens": 5, "stop_token_ids": ()}
        monkeypatch.setattr(vllm, "_complete", lambda body: complete(body | endless))
        with pytest.raises(ModelError, match="ignored max_tokens = 2"):
            await models.sampled(adapter).text(OPENING, Decoding(max_tokens=2), 0)

    ask(speak)


def test_processes_share_a_name_and_outlive_each_others_unloading(session, vllm, adapter, tmp_path):
    elsewhere = copied(adapter, tmp_path / "another run")

    async def share():
        async with session() as one, session() as other:
            first = await asyncio.gather(
                one.sampled(adapter).text(OPENING, SHORT, 0),
                other.sampled(elsewhere).text(OPENING, SHORT, 0),
            )
            assert len(vllm.loads) == 1
            await asyncio.gather(one.unload(adapter), one.unload(adapter))
            assert not vllm.adapters
            again = [other.sampled(elsewhere).text(OPENING, SHORT, 0) for _ in range(4)]
            return [*first, *await asyncio.gather(*again)]

    assert len(set(asyncio.run(share()))) == 1
    assert len(vllm.loads) == 2


def test_a_name_whose_folder_has_gone_is_loaded_from_one_that_is_there(
    ask, vllm, adapter, tmp_path
):
    killed = copied(adapter, tmp_path / "killed")
    ask(lambda models: models.sampled(killed).text(OPENING, SHORT, 0))
    shutil.rmtree(killed.adapter)

    ask(lambda models: models.sampled(adapter).text(OPENING, SHORT, 0))

    assert vllm.adapters[adapter.name][0] == adapter.adapter


def test_a_restart_is_waited_for_and_checked(ask, vllm, adapter):
    async def across_a_restart(model):
        await asyncio.to_thread(vllm.stop)
        waiting = asyncio.create_task(model.text(OPENING, SHORT, 0))
        # Far longer than the ordinary retries last.
        await asyncio.sleep(0.3)
        await asyncio.to_thread(vllm.start)
        return await waiting

    async def speak(models):
        model = models.sampled(adapter)
        assert await model.text(OPENING, SHORT, 0) == await across_a_restart(model)
        vllm.raw_logprobs = True
        with pytest.raises(ModelError, match="processed_logprobs"):
            await across_a_restart(model)

    ask(speak)


def test_failures_are_retried_and_then_are_model_errors(ask, vllm, adapter):
    async def speak(models):
        model = models.sampled(adapter)
        said = await model.text(OPENING, SHORT, 0)
        vllm.failures = [503, 429, 500]
        assert await model.text(OPENING, SHORT, 0) == said
        for failures in ([503] * 4, [400]):
            vllm.failures = list(failures)
            with pytest.raises(ModelError, match=f"HTTP {failures[0]}"):
                await model.text(OPENING, SHORT, 0)
        await asyncio.to_thread(vllm.stop)
        with pytest.raises(ModelError, match="connection failed"):
            await model.text(OPENING, SHORT, 0)
        await models.unload(adapter)

    ask(speak, timeout_seconds=1.5)


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("name", "another/model", "serves 'another/model'.*sim2human vllm"),
        ("key", "secret", "HTTP 401.*vllm.api_key_env"),
        ("raw_logprobs", True, "--logprobs-mode processed_logprobs"),
        ("loads_at_run_time", False, "VLLM_ALLOW_RUNTIME_LORA_UPDATING=True"),
        ("context", 100, "--max-model-len is 100"),
        ("max_rank", 1, "--max-lora-rank is too low"),
        ("ignores_adapters", True, "answers with the base model"),
    ],
)
def test_a_server_that_was_started_wrongly_is_refused(ask, vllm, tmp_path, setting, value, remedy):
    setattr(vllm, setting, value)

    with pytest.raises(UserError, match=remedy):
        ask(lambda models: models.check(tmp_path), context=512)

    assert not vllm.adapters
    assert not list(tmp_path.iterdir())


def test_other_weights_under_the_right_name_are_refused(ask, vllm, tmp_path):
    torch.manual_seed(0)
    for weight in vllm.base.parameters():
        weight.detach().add_(torch.randn_like(weight) * 0.05)

    with pytest.raises(UserError, match="another revision"):
        ask(lambda models: models.check(tmp_path))


def test_a_dead_server_is_refused_before_a_warm_start(home, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}/v1"
        recipe = load_recipe("toy/single", vllm={"url": url})
        with pytest.raises(UserError, match=r"connection failed.*sim2human vllm"):
            train(recipe, tmp_path / "run", resume=False, home=home, data=tmp_path, progress=quiet)

    assert not [*home.iterdir(), *tmp_path.iterdir()]


def test_a_population_is_trained_through_a_restart(vllm, stand_in, toy_home, tmp_path, monkeypatch):
    vllm.key = "secret"
    monkeypatch.setenv("SAMPLER_KEY", "secret")
    (file := tmp_path / "brief.toml").write_text(BRIEF.format(url=stand_in.url))
    server = {"url": vllm.url, "api_key_env": "SAMPLER_KEY"}
    recipe, out = load_recipe(str(file), condition="population", vllm=server), tmp_path / "run"

    def restart(state):
        if len(state.metrics) == 1:
            vllm.stop()
            vllm.start()

    run = train(
        recipe, out, resume=False, home=toy_home, data=tmp_path, progress=quiet, watch=restart
    )

    lines = metrics(out)
    assert [line["stop_reasons"] for line in lines] == [{"finished": 8}] * 2
    assert all(0 < line["sampler_gap"] < 0.01 for line in lines)
    names = [run.weights(step).name for step in range(3)]
    assert len(set(names)) == 3
    assert set(names) <= {request["model"] for request in vllm.requests}
    assert all(folder.startswith(f"{out}/") for folder, _ in vllm.adapters.values())
    assert "secret" not in (out / "manifest.json").read_text()

"""The engine under pressure, and on the demo's real model."""

import asyncio
import os
import random
import time

import pytest
import torch
from huggingface_hub import try_to_load_from_cache
from peft import PeftModel
from transformers import AutoModelForCausalLM

from study.dialogue.episode import AGENT
from study.dialogue.model import Decoding
from study.runs.manifest import open_run
from study.simulators.weights import Weights
from study.tasks.persuasion import Persuasion
from tests.support.needs import require
from tests.support.plain_models import greedy, plain_logprobs, plain_model
from training.model.backbone import NO_ADAPTER, Backbone
from training.model.logprobs import logprobs_beside_reference
from training.sampling import programs
from training.sampling.engine import Engine
from training.sampling.kv_cache import Prefix, PrefixCache
from training.sampling.local import LocalModels

pytestmark = pytest.mark.usefixtures("full_precision")

# Two layers of keys and values, for two heads of 12 numbers in fp32.
TOY_BYTES_A_TOKEN = 2 * 2 * 2 * 12 * 4


def write(engine, prompt, max_tokens, seed=0, adapter=NO_ADAPTER):
    decoding = Decoding(temperature=2, max_tokens=max_tokens)
    return engine.run(adapter, programs.write_text(engine.backbone.tokens, prompt, decoding, seed))


def chats(engines, count, adapter=NO_ADAPTER):
    """Play chats of uneven length, in which the engines take turns to add to a shared text."""

    async def chat(seed):
        rng, turns = random.Random(seed), []
        text = [50 + seed % 3] * rng.choice([5, 30, 120, 400])
        for engine in engines * 2:
            turns.append(await write(engine, text, rng.randint(1, 12), seed, adapter))
            text = text + turns[-1].completion + [60] * rng.randint(0, 9)
        return turns

    async def together():
        return await asyncio.gather(*map(chat, range(count)))

    return [turn for turns in asyncio.run(together()) for turn in turns]


def toy_engine(toy_home):
    engine = Engine(Backbone.load(str(toy_home / "toy-model")))
    engine.backbone.tokens.stop_ids = frozenset()
    return engine


@pytest.mark.parametrize("room", [300, 1200, 10**6])
def test_replies_are_right_however_little_memory_there_is(toy_home, monkeypatch, room):
    monkeypatch.setattr(
        "training.sampling.runners.memory_bytes", lambda _: 8 * room * TOY_BYTES_A_TOKEN
    )
    engine, plain, held = toy_engine(toy_home), plain_model(toy_home), []
    engine.backbone.model.get_input_embeddings().register_forward_hook(
        lambda *_: held.append(sum(k.nbytes + v.nbytes for k, v in engine._runner._pages.layers))
    )

    for turn in chats([engine], 14):
        expected = plain_logprobs(plain, turn.prompt, turn.completion, 2)
        assert turn.logprobs == pytest.approx(expected, abs=1e-4)
    # One sequence may always run, and the longest needs 512 tokens and a page to copy into.
    assert max(held) <= max(room, 576) * TOY_BYTES_A_TOKEN


def test_what_a_page_held_before_never_reaches_a_reply(toy_home, monkeypatch):
    monkeypatch.setattr(
        torch.Tensor, "new_empty", lambda like, *size: like.new_zeros(*size).fill_(torch.nan)
    )
    plain = plain_model(toy_home)

    for turn in chats([toy_engine(toy_home)], 6):
        expected = plain_logprobs(plain, turn.prompt, turn.completion, 2)
        assert turn.logprobs == pytest.approx(expected, abs=1e-4)


def test_results_do_not_depend_on_how_long_each_engines_steps_take(toy_home):
    def played(slow):
        engines = [toy_engine(toy_home) for _ in range(2)]
        engines[slow].backbone.model.get_input_embeddings().register_forward_hook(
            lambda *_: time.sleep(0.003)
        )
        return chats(engines, 8)

    assert played(0) == played(1)


def test_after_an_unload_results_are_those_of_a_new_process(toy_home, toy_runs):
    run, base = open_run(toy_runs["single"]), Weights(base="toy")
    used, new = LocalModels(toy_home), LocalModels(toy_home)
    earlier = used.model(run.weights(run.selected_step))
    chats([earlier.engine], 3, earlier.adapter)
    chats([earlier.engine], 9)

    asyncio.run(used.unload(run.weights(run.selected_step)))

    assert chats([used.engine(base)], 6) == chats([new.engine(base)], 6)


def test_a_cancelled_request_leaves_its_neighbours_right(toy_home):
    engine = toy_engine(toy_home)

    async def cancel_one():
        tasks = [asyncio.create_task(write(engine, [7 + at] * 9, 30)) for at in range(3)]
        await write(engine, [3], 2)
        tasks.pop(0).cancel()
        return await asyncio.gather(*tasks)

    for turn in asyncio.run(cancel_one()):
        expected = plain_logprobs(plain_model(toy_home), turn.prompt, turn.completion, 2)
        assert turn.logprobs == pytest.approx(expected, abs=1e-4)


def test_a_full_prefix_cache_forgets_its_oldest_sequence(monkeypatch):
    monkeypatch.setattr("training.sampling.kv_cache.MAX_SEQUENCES", 3)
    cache = PrefixCache()
    # The third replaces the first, which it extends, and the fourth adds nothing.
    for tokens in ([1, 2], [5], [1, 2, 3], [1], [7], [0]):
        cache.keep("policy", Prefix(tokens, []))

    assert [kept.tokens for kept in cache.nearest("policy", [5, 6])] == [[1, 2, 3], [7]]
    assert cache.nearest("simulator", [1, 2]) == []


@pytest.mark.downloads
def test_the_demos_model_agrees_with_transformers(tmp_path):
    weights = open_run("demo/base").weights(0)
    cached = try_to_load_from_cache(weights.base, "model.safetensors", revision=weights.revision)
    require(
        cached or os.environ.get("CI") == "true", f"{weights.base}, which `make demo` downloads"
    )
    model, task = LocalModels(tmp_path).model(weights), Persuasion()
    assert model.engine.backbone.commit == weights.revision
    plain = AutoModelForCausalLM.from_pretrained(
        weights.base, revision=weights.revision, dtype=torch.float32, local_files_only=True
    )
    plain = PeftModel.from_pretrained(plain, weights.adapter).eval()
    opening = task.view(task.scenarios("test")[0], [], AGENT)

    async def together():
        decodings = [Decoding(temperature=heat, max_tokens=8) for heat in (0, 1)]
        await asyncio.gather(*(model.text(opening, decoding, 0) for decoding in decodings))

    asyncio.run(together())
    with torch.no_grad():
        learners, _ = logprobs_beside_reference(
            model.engine.backbone, model.adapter, NO_ADAPTER, model.turns, temperature=1
        )

    assert greedy(plain, model.turns[0].prompt, 8) in [turn.completion for turn in model.turns]
    expected = [one for t in model.turns for one in plain_logprobs(plain, t.prompt, t.completion)]
    samplers = [one for turn in model.turns for one in turn.logprobs]
    assert samplers == pytest.approx(expected, abs=1e-3)
    assert learners.tolist() == pytest.approx(expected, abs=1e-3)

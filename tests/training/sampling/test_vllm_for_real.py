"""Our client and `vllm serve` lines against vLLM itself: see docs/development/testing.md."""

import asyncio
import json
import os
from pathlib import Path

import pytest
import tomli_w

from study.common.progress import quiet
from study.dialogue.client import Connections
from study.dialogue.episode import AGENT
from study.dialogue.model import Decoding
from study.protocol.load import open_protocol
from study.protocol.preflight import preflight
from study.protocol.resolution import resolve
from study.runs.manifest import open_run
from study.tasks import TASKS
from tests.support.cli import sim2human
from tests.support.protocols import protocol_data, write_protocol
from tests.support.real_servers import free_url, started

VLLM = os.environ.get("TEST_VLLM")
pytestmark = pytest.mark.skipif(not VLLM, reason="needs TEST_VLLM, the path of a vllm program")

# Small enough to share a machine. On a GPU, vLLM's adapters need 16 bits: set TEST_VLLM_DTYPE.
DTYPE = os.environ.get("TEST_VLLM_DTYPE", "float32")
OPTIONS = ["--enforce-eager", "--dtype", DTYPE, "--gpu-memory-utilization", "0.1"]
TOLERANCE = 1e-3 if DTYPE == "float32" else 0.1
KEY = {"api_key_env": "TEST_VLLM_KEY"}
TASK = TASKS["persuasion"]
OPENING = TASK.view(TASK.scenarios("test")[0], [], AGENT)
DECODING = Decoding(temperature=0.7, max_tokens=24)
GREEDY = Decoding(temperature=0, max_tokens=8)


def running(document, url):
    """Start the very line that `sim2human vllm` prints."""
    printed = sim2human("vllm", document, "--", *OPTIONS)
    assert printed.status == 0, printed.stderr
    environment = {
        "PATH": f"{os.environ['PATH']}{os.pathsep}{Path(VLLM).parent}",
        "HF_HUB_OFFLINE": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    return started(printed.stdout, url, document.with_suffix(".log"), environment)


def random_llama(folder, toy_home):
    """The toy's tokenizer, with heads of the smallest size that vLLM has kernels for."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    from training.model.tokens import PLAIN_TEMPLATE

    tokenizer = AutoTokenizer.from_pretrained(toy_home / "toy-model")
    tokenizer.chat_template = tokenizer.chat_template or PLAIN_TEMPLATE
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=2048,
        initializer_range=0.1,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def plain_logprobs(weights, prompt, completion, temperature):
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(weights.base, dtype=torch.float32)
    if weights.adapter:
        model = PeftModel.from_pretrained(model, weights.adapter)
    with torch.no_grad():
        logits = model(torch.tensor([prompt + completion])).logits[0, len(prompt) - 1 : -1]
    return (logits / temperature).log_softmax(1)[range(len(completion)), completion].tolist()


def largest_gap(ours, theirs):
    return max(abs(one - other) for one, other in zip(ours, theirs, strict=True))


@pytest.mark.usefixtures("full_precision")
def test_a_run_is_trained_from_vllm_and_then_served_by_it(tmp_path, toy_home, home, monkeypatch):
    from training.model.logprobs import completion_logprobs
    from training.recipes.load import load_recipe
    from training.sampling.local import LocalModels
    from training.sampling.model_router import ModelRouter
    from training.trainer.training_run import train

    monkeypatch.setenv("TEST_VLLM_KEY", "a key, with 'quotes' and $signs")
    base, url, file = random_llama(tmp_path / "llama", toy_home), free_url(), tmp_path / "run.toml"
    lora = {"rank": 4, "modules": ["q_proj", "v_proj", "o_proj", "down_proj"]}
    other = {"corpus": "toy", "first_dialogue": 100, "dialogues": 4, "lora": lora}
    member = {"family": "llama", "weights": {"base": base}}
    decodings = {key: {"max_tokens": 8} for key in ("policy_decoding", "simulator_decoding")}
    recipe = {
        "task": "persuasion",
        "condition": "co-training",
        "model": {"base": base, "family": "llama"},
        "warm_start": {"corpus": "toy", "dialogues": 8, "learning_rate": 5e-3, "lora": lora},
        "rollouts": {"scenarios": 2, "group_size": 4, "exchanges": 2, **decodings},
        "update": {"steps": 2, "learning_rate": 5e-3},
        # A random model fails the check, and says nothing sensible in a whole chat.
        "check": {"episodes": 0},
        "selection": {"episodes": 2, "short_chats": True},
        "diagnostics": {"scenarios": 0, "replies": 2},
        "vllm": {"url": url, **KEY},
        "panel": {
            "episodes": 2,
            **decodings,
            "simulators": [
                {"name": "bare", "use": "selection", **member},
                {"name": "other", "use": "held-out", "warm_start": other, **member},
            ],
        },
    }
    file.write_text(tomli_w.dumps(recipe))
    recipe, out = load_recipe(str(file)), tmp_path / "run, one"
    options = TASK.decision.options

    async def ask(weights):
        async with Connections() as connections:
            models = ModelRouter(recipe, connections, home)
            await models.check(out)
            served, local = models.sampled(weights), LocalModels(home).model(weights)
            await asyncio.gather(*(served.text(OPENING, DECODING, seed) for seed in range(16)))
            choices = [await one.choose(OPENING, options, 0) for one in (served, local)]
            listed = await served.candidates(OPENING, 3, DECODING, 0)
            models.backbone.load_adapter("ours", Path(weights.adapter))
            return models.backbone, served.turns, choices, listed

    with running(file, url):
        run = train(recipe, out, resume=False, home=home, data=tmp_path, progress=quiet)
        trained = run.weights(2)
        backbone, turns, (served, local), listed = asyncio.run(ask(trained))

    lines = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert [line["stop_reasons"] for line in lines] == [{"finished": 8}] * 2
    step_gap = max(line[key] for line in lines for key in ("sampler_gap", "simulator_sampler_gap"))
    # The server's copy of an adapter is rounded to 16 bits, and the learner's is not.
    assert step_gap < 5 * TOLERANCE
    assert trained.sha256 != run.weights(0).sha256

    theirs = [logprob for turn in turns for logprob in turn.logprobs]
    ours = completion_logprobs(backbone, "ours", turns, temperature=0.7).tolist()
    assert largest_gap(ours, theirs) < TOLERANCE
    first = max(turns, key=lambda turn: len(turn.completion))
    plain, bare = (
        plain_logprobs(weights, first.prompt, first.completion, 0.7)
        for weights in (trained, recipe.model.weights)
    )
    assert largest_gap(plain, first.logprobs) < TOLERANCE
    assert largest_gap(bare, first.logprobs) > 0.5
    for turn in turns:
        stops = [token in backbone.tokens.stop_ids for token in turn.completion]
        assert not any(stops[:-1])
        assert stops[-1] or len(stops) == DECODING.max_tokens
    assert served.probabilities == pytest.approx(local.probabilities, abs=TOLERANCE)
    assert len(listed) == 3
    assert all(one.text and '"' not in one.text for one in listed)

    url = free_url()
    arms = [
        {
            "name": name,
            "run": str(out),
            "step": step,
            "known_faults": ["looping", "cut-short"],
            "endpoint": {"url": url, "model": name, **KEY},
        }
        for name, step in (("aardvark", 0), ("trained = yes", 2))
    ]
    protocol = write_protocol(tmp_path, protocol_data(arms=arms))
    plan = resolve(open_protocol(protocol)).plan

    async def chat():
        await preflight(plan, None)
        async with Connections() as connections:
            model = connections.model(plan.arms[1].address(0))
            return await model.reply(OPENING, GREEDY, logprobs=True)

    with running(protocol, url):
        reply = asyncio.run(chat())

    greedy = LocalModels(home).model(open_run(out).weights(2))
    said = asyncio.run(greedy.text(OPENING, GREEDY, 0))
    # vLLM holds back the bytes of a character that the limit on tokens has cut short.
    assert reply.text.rstrip("\ufffd ") == said.rstrip("\ufffd ")
    chat_gap = largest_gap([one["logprob"] for one in reply.logprobs], greedy.turns[0].logprobs)
    assert chat_gap < TOLERANCE
    print(
        f"\nLargest gaps in nats. Over {len(theirs)} tokens: {largest_gap(ours, theirs):.1e}. "
        f"From the base: {largest_gap(bare, first.logprobs):.2f}. In chat: {chat_gap:.1e}. "
        f"A step's mean: {step_gap:.1e}."
    )

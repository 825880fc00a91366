"""Tiny random models of many types, against transformers and PEFT with none of our code."""

import asyncio

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from study.common.errors import UserError
from study.dialogue.model import Decoding
from tests.support.plain_models import greedy, plain_logprobs
from training.model.attention import PACKED_TYPES
from training.model.backbone import NO_ADAPTER, Backbone
from training.model.logprobs import completion_logprobs, logprobs_beside_reference
from training.recipes.tables import Lora
from training.sampling import programs
from training.sampling.engine import Engine

SIZES = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 4}
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 48, "head_dim": 8, "pad_token_id": 0}
WINDOWED = GROUPED | {"sliding_window": 6}
MIXED = WINDOWED | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
USUAL = ["q_proj", "v_proj", "o_proj", "down_proj"]
# Each type's settings, and the modules to adapt.
TYPES = {
    "gemma": (GROUPED, USUAL),
    "gemma3_text": (MIXED, USUAL),
    "gpt2": ({}, ["c_attn", "c_proj"]),
    "llama": (GROUPED | {"mlp_bias": True}, [*USUAL, "k_proj", "gate_proj", "up_proj"]),
    "mistral": (WINDOWED, USUAL),
    "olmo2": (GROUPED, USUAL),
    "phi3": (WINDOWED, ["qkv_proj", "down_proj"]),
    "qwen2": (MIXED | {"use_sliding_window": True}, USUAL),
    "qwen3": (GROUPED | {"head_dim": 16}, USUAL),
    "bloom": ({}, ["query_key_value"]),
    "gemma2": (MIXED | {"attn_logit_softcapping": 0.1, "final_logit_softcapping": 2.0}, USUAL),
    "lfm2": (GROUPED | {"full_attn_idxs": [1]}, ["in_proj"]),
    "mamba": ({"state_size": 4}, ["in_proj"]),
}
OPENING = list(range(40, 60))
PROMPTS = [OPENING, OPENING, [*OPENING, 7, 8, 9], [5, 6]]
GREEDY = Decoding(temperature=0, max_tokens=4)


@pytest.fixture(scope="module")
def tokenizer(toy_home):
    return AutoTokenizer.from_pretrained(toy_home / "toy-model")


def random_model(kind):
    settings = SIZES | TYPES[kind][0] | {"bos_token_id": 0, "eos_token_id": 0}
    config = AutoConfig.for_model(kind, vocab_size=100, initializer_range=0.2, **settings)
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    # As most models are published, which lets our products keep the weights in 16 bits.
    for weight in model.parameters():
        weight.data = (weight.data + 0.1 * torch.randn_like(weight)).bfloat16().float()
    return model


def adapted(kind, tokenizer, folder):
    """Return our backbone and PEFT's model, each with the same random adapter."""
    backbone = Backbone(random_model(kind), tokenizer)
    backbone.new_adapter("new", Lora(modules=TYPES[kind][1], top_layers=2), seed=0)
    for weight in backbone.trainable("new").values():
        torch.nn.init.normal_(weight, std=0.1)
    backbone.save_adapter("new", folder, base=kind, revision=None)
    backbone.load_adapter("saved", folder)
    return backbone, PeftModel.from_pretrained(random_model(kind), folder, is_trainable=True).eval()


def replies(backbone, adapters, prompts, decoding=GREEDY):
    engine = Engine(backbone)

    async def together():
        return await asyncio.gather(
            *(
                engine.run(adapter, programs.write_text(backbone.tokens, prompt, decoding, seed))
                for seed, (adapter, prompt) in enumerate(zip(adapters, prompts, strict=True))
            )
        )

    return asyncio.run(together())


def test_every_type_on_the_fast_path_is_checked_here():
    assert TYPES.keys() >= PACKED_TYPES


@pytest.mark.parametrize("kind", TYPES)
def test_replies_logprobs_and_gradients_agree_with_peft(kind, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("training.model.attention.MIN_BLOCK", 8)
    monkeypatch.setattr("training.model.logprobs.LOGITS_A_CHUNK", 5)
    backbone, plain = adapted(kind, tokenizer, tmp_path)
    assert backbone.passes.packed == (kind in PACKED_TYPES)

    *turns, bare = replies(backbone, ["saved"] * 4 + [NO_ADAPTER], [*PROMPTS, OPENING])

    assert turns[0].completion == greedy(plain, OPENING, GREEDY.max_tokens)
    expected = []
    for turn in turns:
        logits = plain(input_ids=torch.tensor([turn.prompt + turn.completion])).logits[0]
        rows = logits[len(turn.prompt) - 1 : -1].log_softmax(1)
        expected.append(rows[range(len(rows)), turn.completion])
        assert turn.logprobs == pytest.approx(expected[-1].tolist(), abs=1e-4)
    torch.cat(expected).sum().backward()
    with plain.disable_adapter():
        assert bare.logprobs == pytest.approx(
            plain_logprobs(plain, bare.prompt, bare.completion), abs=1e-4
        )
        base = [plain_logprobs(plain, turn.prompt, turn.completion) for turn in turns]
    weights = backbone.trainable("saved")
    for recompute in (False, True):
        backbone.model.zero_grad()
        ours, reference = logprobs_beside_reference(
            backbone, "saved", NO_ADAPTER, turns, temperature=1, recompute=recompute
        )
        ours.sum().backward()
        assert ours.tolist() == pytest.approx(torch.cat(expected).tolist(), abs=1e-4)
        assert reference.tolist() == pytest.approx([one for row in base for one in row], abs=1e-4)
        for path, weight in weights.items():
            theirs = plain.base_model.model.get_parameter(path.replace("saved", "default"))
            torch.testing.assert_close(weight.grad, theirs.grad, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", ["qwen3", "bloom"])
def test_bf16_is_as_near_to_fp32_as_its_precision_allows(kind, tokenizer, tmp_path):
    _, plain = adapted(kind, tokenizer, tmp_path)
    backbone = Backbone(random_model(kind).bfloat16(), tokenizer)
    backbone.load_adapter("saved", tmp_path)
    weights = backbone.trainable("saved")

    *turns, _ = replies(backbone, ["saved"] * 4 + [NO_ADAPTER], [*PROMPTS, OPENING])
    ours, _ = logprobs_beside_reference(
        backbone, "saved", NO_ADAPTER, turns, temperature=1, recompute=True
    )
    ours.sum().backward()

    expected = [
        one for turn in turns for one in plain_logprobs(plain, turn.prompt, turn.completion)
    ]
    assert [one for turn in turns for one in turn.logprobs] == pytest.approx(expected, abs=0.15)
    assert ours.tolist() == pytest.approx(expected, abs=0.15)
    assert all(weight.grad.abs().sum() > 0 for weight in weights.values())


def test_recomputing_keeps_far_less_for_the_backward_pass(tokenizer, tmp_path):
    backbone, _ = adapted("qwen3", tokenizer, tmp_path)
    backbone.trainable("saved")
    turns = [programs.Turn(OPENING, list(range(1, 100)) * 3)]

    def kept_bytes(recompute):
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda one: sizes.append(one.nbytes), id):
            logprobs_beside_reference(
                backbone, "saved", NO_ADAPTER, turns, temperature=1, recompute=recompute
            )
        return sum(sizes)

    assert kept_bytes(True) < kept_bytes(False) / 8


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
def test_an_adapter_on_the_embeddings_and_the_head_agrees_with_peft(tokenizer, tmp_path):
    modules = ["embed_tokens", "lm_head", "v_proj"]
    config = LoraConfig(target_modules=modules, init_lora_weights=False, use_rslora=True)
    plain = get_peft_model(random_model("llama"), config).eval()
    plain.save_pretrained(tmp_path, save_embedding_layers=False)
    backbone = Backbone(random_model("llama"), tokenizer)
    backbone.load_adapter("saved", tmp_path)

    turn, bare = replies(backbone, ["saved", NO_ADAPTER], [OPENING, OPENING])
    ours, _ = logprobs_beside_reference(backbone, "saved", NO_ADAPTER, [turn], temperature=1)

    expected = plain_logprobs(plain, turn.prompt, turn.completion)
    assert turn.logprobs == pytest.approx(expected, abs=1e-4)
    assert ours.tolist() == pytest.approx(expected, abs=1e-4)
    assert bare.completion == greedy(random_model("llama"), OPENING, GREEDY.max_tokens)


@pytest.mark.parametrize("extra", [{"use_dora": True}, {"modules_to_save": ["norm"]}])
def test_an_adapter_that_would_be_applied_wrongly_is_refused(extra, tokenizer, tmp_path):
    config = LoraConfig(target_modules=["v_proj"], **extra)
    get_peft_model(random_model("llama"), config).save_pretrained(tmp_path)

    with pytest.raises(UserError, match=f"not plain LoRA, since it sets {next(iter(extra))}"):
        Backbone(random_model("llama"), tokenizer).load_adapter("saved", tmp_path)


def test_an_adapter_on_a_convolution_is_refused_and_leaves_no_trace(tokenizer, tmp_path):
    backbone, other = Backbone(random_model("mamba"), tokenizer), random_model("mamba")
    for model in (backbone.model, other):
        model.get_submodule("backbone.layers.2").extra = torch.nn.Conv1d(4, 4, 1)
    get_peft_model(other, LoraConfig(target_modules=["extra"])).save_pretrained(tmp_path)

    with pytest.raises(UserError, match="no linear layer or embedding 'extra'"):
        backbone.new_adapter("refused", Lora(modules=["extra"]), seed=0)
    with pytest.raises(UserError, match="neither a linear layer nor an embedding"):
        backbone.load_adapter("saved", tmp_path)

    backbone.new_adapter("new", Lora(modules=["in_proj"]), seed=0)
    [turn] = replies(backbone, ["new"], [OPENING])
    assert turn.completion == greedy(random_model("mamba"), OPENING, GREEDY.max_tokens)


def test_the_layers_below_an_adapter_are_computed_once_for_it_and_its_reference(
    tokenizer, tmp_path
):
    backbone, _ = adapted("llama", tokenizer, tmp_path)
    computed = []
    for index, layer in enumerate(backbone.model.model.layers):
        layer.mlp.register_forward_hook(lambda *_, index=index: computed.append(index))

    turns = [programs.Turn(OPENING, [1])]
    logprobs_beside_reference(backbone, "saved", NO_ADAPTER, turns, temperature=1)

    assert computed == [0, 1, 2, 1, 2]


def test_base_weights_that_change_are_not_read_from_their_packed_copy(tokenizer):
    backbone, plain = Backbone(random_model("llama"), tokenizer), random_model("llama")
    for model in (backbone.model, plain):
        model.requires_grad_(False).model.layers[1].mlp.up_proj.weight.mul_(2)

    ours = completion_logprobs(backbone, NO_ADAPTER, [programs.Turn(OPENING, [1, 2])])

    assert ours.tolist() == pytest.approx(plain_logprobs(plain, OPENING, [1, 2]), abs=1e-4)

"""One model twice over: for our sampler, and as transformers runs it."""

import math
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast
from transformers.utils import logging

from benchmarks.sampler.dialogues import TASK
from study.dialogue.episode import AGENT, USER
from training.model.backbone import Backbone
from training.model.hardware import best_device, best_dtype, keep_freed_memory
from training.recipes.tables import Lora

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The sizes in these models' own configs, for a machine with no network.
SIZES: dict[str, dict[str, Any]] = {
    SMOL: {
        "model_type": "llama",
        "vocab_size": 49_152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "max_position_embeddings": 8192,
    },
    "Qwen/Qwen3-4B-Instruct-2507": {
        "model_type": "qwen3",
        "vocab_size": 151_936,
        "hidden_size": 2560,
        "intermediate_size": 9728,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 262_144,
    },
}


def load_twice(
    name: str, *, random_weights: bool, share: float, fp32: bool
) -> tuple[Backbone, Any]:
    """Keep this share of the model's layers, and of the tokens that it can write."""
    logging.disable_progress_bar()
    keep_freed_memory()
    plain, tokenizer = (_random_model(name), _word_tokenizer()) if random_weights else _load(name)
    if fp32:
        plain.float()
    config = plain.config.get_text_config()
    kept = math.ceil(share * config.num_hidden_layers)
    if kept < config.num_hidden_layers:
        stacks = [one for one in plain.modules() if isinstance(one, torch.nn.ModuleList)]
        del next(one for one in stacks if len(one) == config.num_hidden_layers)[kept:]
        config.num_hidden_layers = kept
        head = plain.get_output_embeddings()
        head.out_features = math.ceil(share * head.out_features)
        head.weight = torch.nn.Parameter(head.weight[: head.out_features].clone())
    return Backbone(deepcopy(plain), tokenizer), plain


def save_random_adapter(backbone: Backbone, folder: Path, modules: Sequence[str]) -> None:
    # The small recipes adapt half of the layers.
    top = math.ceil(len(backbone.passes.layers) / 2) or None
    backbone.new_adapter("random", Lora(modules=tuple(modules), top_layers=top), seed=0)
    for weight in backbone.trainable("random").values():
        torch.nn.init.normal_(weight, std=0.02)
    backbone.save_adapter("random", folder, base="benchmark", revision=None)
    backbone.drop_adapter("random")


def _load(name: str) -> tuple[Any, Any]:
    def load(**where: Any) -> tuple[Any, Any]:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=best_dtype(), **where)
        return model.to(best_device()), AutoTokenizer.from_pretrained(name, **where)

    try:
        return load(local_files_only=True)
    except OSError:
        return load()


def _random_model(name: str) -> Any:
    if name in SIZES:
        config = AutoConfig.for_model(**SIZES[name], tie_word_embeddings=True)
    else:
        config = AutoConfig.from_pretrained(name)
    torch.manual_seed(0)
    with best_device():
        model = AutoModelForCausalLM.from_config(config, dtype=best_dtype())
    # Published weights are 16-bit numbers, which the sampler makes use of.
    for weight in model.parameters():
        weight.data.copy_(weight.data.bfloat16())
    return model


def _word_tokenizer() -> PreTrainedTokenizerFast:
    """One token a word gives prompts of about their real length."""
    tokenizer = Tokenizer(models.WordLevel(unk_token="<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    prompts = [
        message["content"]
        for scenario in TASK.scenarios("train")
        for role in (AGENT, USER)
        for message in TASK.view(scenario, [], role)
    ]
    trainer = trainers.WordLevelTrainer(special_tokens=["<unknown>", "<end>"], show_progress=False)
    tokenizer.train_from_iterator([*prompts, "You Them a I"], trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>")

"""What is known of a model from this machine's files, with no download and no weights."""

import json
from contextlib import suppress
from pathlib import Path

from huggingface_hub import try_to_load_from_cache
from transformers import AutoTokenizer
from transformers.utils import logging

from study.simulators.sizing import Count
from study.simulators.weights import Weights
from training.model.attention import PACKED_TYPES
from training.model.tokens import ChatTokens
from training.recipes.tables import Lora, Shape
from training.toy.model import TOYS, toy_folder


def known_shape(weights: Weights, home: Path) -> Shape | None:
    if not (folder := _folder(weights, home)):
        return None
    with suppress(OSError, ValueError, KeyError, TypeError, ZeroDivisionError):
        config = json.loads((folder / "config.json").read_bytes())
        if config["model_type"] == "gpt2":
            return _gpt2_shape(config["n_layer"], config["n_embd"], config["vocab_size"])
        if config["model_type"] in PACKED_TYPES:
            heads = config["num_attention_heads"]
            defaults = {
                "num_key_value_heads": heads,
                "head_dim": config["hidden_size"] // heads,
                "tie_word_embeddings": config["model_type"].startswith("gemma"),
            }
            given = {key: config[key] for key in Shape.model_fields if config.get(key) is not None}
            return Shape.model_validate(defaults | given)
    return None


def tokenizer_count(weights: Weights, home: Path) -> Count | None:
    folder = _folder(weights, home)
    if not (folder and (folder / "tokenizer.json").exists()):
        return None
    logging.set_verbosity_error()
    with suppress(OSError, ValueError):
        tokens = ChatTokens(AutoTokenizer.from_pretrained(folder, local_files_only=True), [])
        tokens.check_template()
        return lambda messages, tools: len(tokens.prompt(messages, tools))
    return None


def projections(shape: Shape) -> dict[str, tuple[int, int]]:
    """Return the widths that go into and come out of each matrix in a layer."""
    hidden, inner = shape.hidden_size, shape.intermediate_size
    queries = shape.num_attention_heads * shape.head_dim
    keys = shape.num_key_value_heads * shape.head_dim
    return {
        "q_proj": (hidden, queries),
        "k_proj": (hidden, keys),
        "v_proj": (hidden, keys),
        "o_proj": (queries, hidden),
        "gate_proj": (hidden, inner),
        "up_proj": (hidden, inner),
        "down_proj": (inner, hidden),
    }


def parameters(shape: Shape) -> int:
    """Norms and biases are too few to matter."""
    layer = sum(inputs * outputs for inputs, outputs in projections(shape).values())
    tables = 1 if shape.tie_word_embeddings else 2
    return shape.num_hidden_layers * layer + tables * shape.vocab_size * shape.hidden_size


def adapted(shape: Shape, lora: Lora) -> dict[str, tuple[int, int]]:
    """Where the model has other names for its matrices, all are taken to be adapted."""
    every = projections(shape)
    known = every.keys() >= set(lora.modules)
    return {name: widths for name, widths in every.items() if name in lora.modules or not known}


def adapted_layers(shape: Shape, lora: Lora) -> int:
    return min(lora.top_layers or shape.num_hidden_layers, shape.num_hidden_layers)


def adapter_parameters(shape: Shape, lora: Lora) -> int:
    return adapted_layers(shape, lora) * lora.rank * sum(map(sum, adapted(shape, lora).values()))


def _gpt2_shape(layers: int, width: int, vocabulary: int) -> Shape:
    return Shape(
        num_hidden_layers=layers,
        hidden_size=width,
        # Its two matrices of four times the width, counted as three.
        intermediate_size=8 * width // 3,
        num_attention_heads=1,
        num_key_value_heads=1,
        head_dim=width,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
    )


def _folder(weights: Weights, home: Path) -> Path | None:
    folder = toy_folder(home, weights.base) if weights.base in TOYS else Path(weights.base)
    with suppress(OSError, ValueError):
        if folder.is_dir():
            return folder
        cached = try_to_load_from_cache(weights.base, "config.json", revision=weights.revision)
        return Path(cached).parent if isinstance(cached, str) else None
    return None

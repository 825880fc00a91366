"""A tiny transformer, made on the spot, for recipes that need no download."""

import inspect
import shutil
from pathlib import Path
from typing import Protocol

import torch
from filelock import FileLock
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.utils import logging

from study.common.files import digest, new_folder
from study.common.progress import quiet
from training.model.backbone import NO_ADAPTER, Backbone
from training.model.supervised import supervise
from training.model.tokens import ChatTokens, Turn
from training.toy import coding, game, persuasion, qa

TOY = "toy"
END = "<|end|>"


class Syllabus(Protocol):
    """What a toy model is taught. Each is a module."""

    LEARNING_RATE: float

    def passages(self) -> list[str]:
        """With each fixed passage as one token, a dialogue is short enough to learn in seconds."""

    def spoken(self) -> list[str]:
        """Return text whose words should each be a token."""

    def batches(self, tokens: ChatTokens) -> list[list[Turn]]: ...


TOYS: dict[str, Syllabus] = {TOY: persuasion, "toy-qa": qa, "toy-coding": coding}


def toy_digest(name: str = TOY) -> str:
    """Changes with the game or the model, so that nothing made for an older one is reused."""
    files = inspect.getfile(TOYS[name].batches), game.__file__, __file__
    return digest([[Path(one).read_text(encoding="utf-8") for one in files], TOYS[name].passages()])


def toy_folder(home: Path, name: str) -> Path:
    return home / f"{name}-model"


def toy_model(home: Path, name: str = TOY) -> Path:
    folder, stamp = toy_folder(home, name), f"{toy_digest(name)}.digest"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / stamp).exists():
            shutil.rmtree(folder, ignore_errors=True)
            with new_folder(folder) as draft:
                _pretrain(TOYS[name], draft)
                (draft / stamp).touch()
    return folder


def _pretrain(syllabus: Syllabus, folder: Path) -> None:
    tokenizer = make_tokenizer(syllabus)
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=48,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=8192,
        initializer_range=0.1,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    model = LlamaForCausalLM(config)
    # Appeals are equally likely in the corpus, so their output rows would grow alike, and an
    # adapter could favour one only by garbling everything. A wide start keeps them distinct.
    torch.nn.init.normal_(model.lm_head.weight, std=0.4)
    backbone = Backbone(model, tokenizer)
    weights = backbone.model.requires_grad_(True).parameters()
    supervise(
        backbone,
        NO_ADAPTER,
        weights,
        syllabus.batches(backbone.tokens),
        learning_rate=syllabus.LEARNING_RATE,
        label=TOY,
        progress=quiet,
    )
    logging.disable_progress_bar()
    backbone.model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def make_tokenizer(syllabus: Syllabus) -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=800,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(["You", "Them", *syllabus.spoken()], trainer)
    tokenizer.add_tokens(syllabus.passages())
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END)

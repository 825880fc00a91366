"""A tiny transformer, made on the spot, for recipes that need no download."""

import shutil
from itertools import chain
from pathlib import Path

import torch
from filelock import FileLock
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.utils import logging

from study.dialogue.loop import OPENING_CUE
from study.files import digest, new_folder
from study.progress import quiet
from study.tasks.persuasion import AGENT_PROMPT, DONATION, USER_PROMPT, Persuasion
from study.tasks.persuasion.personas import ATTITUDES, LIVES
from training.backbone import NO_ADAPTER, Backbone
from training.supervised import demonstrations, supervise
from training.toy import game

TOY = "toy"
END = "<|end|>"
STEPS, DIALOGUES_A_STEP, LEARNING_RATE = 200, 8, 5e-3
# With each fixed passage as one token, a dialogue is short enough to learn in seconds.
PASSAGES = (
    AGENT_PROMPT,
    USER_PROMPT.format(persona=""),
    OPENING_CUE,
    DONATION.prompt,
    *ATTITUDES,
    *chain(*LIVES.values()),
    *game.PERSONAS.values(),
    game.LIST_REQUEST,
    '{"replies": [{"text": "',
    '", "probability": 0.',
    '}, {"text": "',
)


def toy_digest() -> str:
    """Changes with the game or the model, so that nothing made for an older one is reused."""
    sources = [Path(file).read_text(encoding="utf-8") for file in (game.__file__, __file__)]
    return digest([sources, PASSAGES])


def toy_model(home: Path) -> Path:
    folder = home / "toy-model"
    stamp = f"{toy_digest()}.digest"
    home.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / stamp).exists():
            shutil.rmtree(folder, ignore_errors=True)
            with new_folder(folder) as draft:
                _pretrain(draft)
                (draft / stamp).touch()
    return folder


def _pretrain(folder: Path) -> None:
    task = Persuasion()
    # Numbered far from the dialogues that the toy recipes warm-start on.
    dialogues = game.toy_dialogues(game.CROWD, range(10**6, 10**6 + STEPS * DIALOGUES_A_STEP))
    tokenizer = _tokenizer()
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
    batches = [
        [
            turn
            for scenario, events in dialogues[start : start + DIALOGUES_A_STEP]
            for turn in demonstrations(backbone.tokens, task, scenario, events, task.roles)
        ]
        for start in range(0, len(dialogues), DIALOGUES_A_STEP)
    ]
    weights = backbone.model.requires_grad_(True).parameters()
    supervise(
        backbone,
        NO_ADAPTER,
        weights,
        batches,
        learning_rate=LEARNING_RATE,
        label=TOY,
        progress=quiet,
    )
    logging.disable_progress_bar()
    backbone.model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _tokenizer() -> PreTrainedTokenizerFast:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=800,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    spoken = [f" {text}" for text in (*game.APPEALS, *game.REPLIES)]
    # In a list, a reply has no space before it.
    tokenizer.train_from_iterator(["You", "Them", *spoken, *game.REPLIES], trainer)
    tokenizer.add_tokens(list(PASSAGES))
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=END)

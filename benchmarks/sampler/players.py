"""The same dialogues, played by our engine and by `transformers.generate`."""

import asyncio
from collections.abc import Sequence
from typing import Any

import torch
from transformers import GenerationConfig

from benchmarks.sampler.dialogues import Dialogue
from study.common.files import derive_seed
from study.dialogue.episode import AGENT, USER
from study.dialogue.model import Decoding
from training.model.tokens import Turn
from training.sampling.engine import Engine
from training.sampling.programs import write_text

TEMPERATURE = 0.7


async def play_with_engine(engine: Engine, dialogues: Sequence[Dialogue], exchanges: int) -> None:
    """Each role has an adapter of its own, named after it."""

    async def play(number: int, dialogue: Dialogue) -> None:
        for turn, role in enumerate((AGENT, USER) * exchanges):
            decoding = Decoding(temperature=TEMPERATURE, max_tokens=dialogue.reply_tokens[role])
            seed = derive_seed(number, turn)
            program = write_text(engine.backbone.tokens, dialogue.seen[role], decoding, seed)
            dialogue.add(role, await engine.run(role, program))

    await asyncio.gather(*(play(*numbered) for numbered in enumerate(dialogues)))


@torch.inference_mode()
def play_with_generate(model: Any, dialogues: Sequence[Dialogue], exchanges: int) -> None:
    """Each turn of all the dialogues is one batch, padded on the left."""
    # Without the model's own settings, there is no stop token and no cut to the distribution.
    model.generation_config = GenerationConfig(
        do_sample=True, temperature=TEMPERATURE, top_k=0, pad_token_id=0
    )
    torch.manual_seed(0)
    for role in (AGENT, USER) * exchanges:
        prompts = [dialogue.seen[role] for dialogue in dialogues]
        width = max(map(len, prompts))
        ids = [[0] * (width - len(one)) + one for one in prompts]
        mask = [[0] * (width - len(one)) + [1] * len(one) for one in prompts]
        output = model.generate(
            input_ids=torch.tensor(ids, device=model.device),
            attention_mask=torch.tensor(mask, device=model.device),
            max_new_tokens=dialogues[0].reply_tokens[role],
        )
        for dialogue, reply in zip(dialogues, output[:, width:].tolist(), strict=True):
            dialogue.add(role, Turn(dialogue.seen[role], reply))

"""Fits a simulator to transcripts."""

import asyncio
import json
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from itertools import takewhile
from pathlib import Path

from study.common.errors import UserError
from study.common.files import new_folder
from study.common.formatting import counted
from study.common.progress import Progress
from study.dialogue.endpoint import Endpoint
from study.dialogue.episode import USER
from study.dialogue.model import ModelError
from study.fitting import controls
from study.fitting.examples import Lesson, lessons
from study.fitting.split import MIN_TO_FIT, SPLIT_FILE, Split
from study.fitting.transcripts import Dialogue, Transcripts
from study.simulators.fit_record import FIT_FILE, Control, Fit
from study.simulators.weights import Weights
from training.model.backbone import Backbone
from training.model.hardware import describe_hardware, gpu_warning, if_out_of_memory
from training.model.supervised import supervise
from training.model.tokens import Turn
from training.recipes.tables import Lora
from training.sampling.local import LocalModels
from training.sampling.programs import chosen

ADAPTER = "fitted"
RANK, TOP_LAYERS = 8, 8
# Enough for a whole chat, whose opening would otherwise be computed again for each part.
TOKENS_A_PASS = 2048
# Those that the model has. The second three are GPT-2's and Phi's names.
MODULES = ("q_proj", "v_proj", "o_proj", "down_proj", "c_attn", "c_proj", "qkv_proj")


@dataclass(frozen=True)
class Fitting:
    transcripts: Transcripts
    fitted: Sequence[Dialogue]
    held_out: Sequence[Dialogue]
    held_out_agent: str | None
    control: Control
    annotator: Endpoint | None
    base: Weights
    epochs: int
    learning_rate: float
    max_tokens: int
    seed: int


def fit(
    plan: Fitting, out: Path, *, home: Path, progress: Progress, notify: Callable[[str], object]
) -> Fit:
    started, transcripts = time.monotonic(), plan.transcripts
    backbone = LocalModels(home).engine(plan.base).backbone
    states = asyncio.run(
        controls.annotate(
            plan.fitted,
            plan.control,
            outcome=transcripts.outcome,
            endpoint=plan.annotator,
            progress=progress,
        )
    )
    limit, taught, cut = min(plan.max_tokens, backbone.context), [], []
    for dialogue, own in zip(plan.fitted, states, strict=True):
        given, by_message = ({}, own) if plan.control == "dynamic" else (own[0], ())
        setting = transcripts.setting(dialogue)
        whole = list(lessons(dialogue, setting, given=given, by_message=by_message))
        taught.append(turns := tokenised(backbone, whole, limit))
        cut += [dialogue] if len(turns) < len(whole) else []
    if cut:
        too_long = (
            f"{counted(len(cut), 'dialogue')} had more than {limit:,} tokens: "
            f"{controls.named(cut)}."
        )
        remedy = "Raise --max-tokens" if limit < backbone.context else "Use another --model"
        if sum(map(bool, taught)) < MIN_TO_FIT:
            raise UserError(f"{too_long} Too few have even a first turn that fits. {remedy}.")
        notify(f"{too_long} Only the turns that fit are learnt. {remedy} to learn the rest.")

    rng = random.Random(plan.seed)
    order = [turns for _ in range(plan.epochs) for turns in rng.sample(taught, len(taught))]
    with if_out_of_memory("fitting", f"Lower --max-tokens from {limit}, or use a smaller --model."):
        backbone.new_adapter(ADAPTER, _lora(backbone), seed=plan.seed)
        losses = supervise(
            backbone,
            ADAPTER,
            backbone.trainable(ADAPTER).values(),
            [turns for turns in order if turns],
            learning_rate=plan.learning_rate,
            label="Fitting",
            tokens_a_pass=TOKENS_A_PASS,
            progress=progress,
        )
    prompts = {transcripts.task.prompt(USER, one.scenario) for one in plan.fitted}
    has_briefs = any(one.scenario.brief for one in plan.fitted)
    fewest = controls.FEWEST_PARTICIPANTS if transcripts.source.studies else 1
    record = Fit(
        software=f"sim2human {version('sim2human')}",
        base=plan.base.base,
        revision=plan.base.revision,
        task=transcripts.task.name,
        prompt=None if has_briefs else min(prompts),
        control=plan.control,
        annotator=controls.annotator_name(plan.control, plan.annotator),
        source=transcripts.source,
        dialogues=len(plan.fitted),
        held_out=len(plan.held_out),
        held_out_agent=plan.held_out_agent and plan.held_out[0].agent,
        cut=len(cut),
        outcome=transcripts.outcome,
        settings={
            key: getattr(plan, key) for key in ("epochs", "learning_rate", "max_tokens", "seed")
        },
        draws=controls.draws(plan.control, [own[0] for own in states], fewest=fewest),
    )
    with new_folder(out) as draft:
        backbone.save_adapter(ADAPTER, draft, base=record.base, revision=record.revision)
        log = {
            "format": 1,
            "hardware": describe_hardware(),
            "gpu_warning": gpu_warning(),
            "seconds": round(time.monotonic() - started, 1),
            "losses": losses,
        }
        for name, text in (
            (FIT_FILE, record.model_dump_json(indent=1)),
            (SPLIT_FILE, Split.of(plan.fitted, plan.held_out).model_dump_json()),
            ("training.json", json.dumps(log)),
        ):
            (draft / name).write_text(f"{text}\n", encoding="utf-8")
    return record


def tokenised(backbone: Backbone, given: Iterable[Lesson], limit: int) -> list[Turn]:
    """Return the lessons up to the first that takes more than `limit` tokens."""
    tokens = backbone.tokens

    def as_turn(lesson: Lesson) -> Turn:
        prompt = tokens.prompt(lesson.messages)
        if lesson.options:
            return chosen(tokens, prompt, lesson.options, lesson.answer)
        return Turn(prompt, tokens.reply(lesson.answer))

    turns = map(as_turn, given)
    try:
        return list(takewhile(lambda one: len(one.prompt) + len(one.completion) <= limit, turns))
    except ModelError as error:
        raise UserError(f"{error} Use another --model.") from None


def _lora(backbone: Backbone) -> Lora:
    present = {path.rpartition(".")[2] for path, _ in backbone.model.named_modules()}
    if not (modules := tuple(name for name in MODULES if name in present)):
        raise UserError(f"The model has none of the layers {', '.join(MODULES)}. Use another.")
    return Lora(rank=RANK, alpha=2 * RANK, modules=modules, top_layers=TOP_LAYERS)

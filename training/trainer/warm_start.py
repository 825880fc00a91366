"""Teaches a base model from a corpus or from solutions. Made once, and shared by runs."""

import json
import time
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from filelock import FileLock

from study.common.files import digest, new_folder
from study.common.progress import Progress
from study.dialogue.episode import AGENT, Decided
from study.dialogue.fingerprint import describe
from study.dialogue.model import with_user_text
from study.dialogue.task import Lesson, Task
from study.simulators.weights import Weights
from training.conditions.corpus import corpus_dialogues, corpus_lessons
from training.model.supervised import demonstrations, supervise
from training.model.tokens import ChatTokens, Turn
from training.recipes.tables import WarmStart
from training.sampling.local import LocalModels
from training.sampling.programs import chosen
from training.toy.game import TOY_CORPORA
from training.toy.model import TOY, TOYS, toy_digest

# The policy's lessons are short, and after one pass it still says much that makes no sense.
POLICY_PASSES = 3


def warm_start(
    base: Weights,
    plan: WarmStart,
    *,
    task: Task,
    roles: Sequence[str],
    home: Path,
    data: Path,
    progress: Progress,
) -> Path:
    """Return the adapter's folder, training it unless an earlier run has."""
    lessons = corpus_lessons(plan, task, data) if plan.has_lessons else []
    if [*roles] == [AGENT]:
        lessons *= POLICY_PASSES
    dialogues = [] if plan.has_lessons else corpus_dialogues(plan, task, data)
    # A corpus is pinned by its name, but what a task makes can change under the same prompts.
    made = [repr(lessons or dialogues)] if plan.has_lessons or plan.corpus == "solutions" else []
    toys = {base.base, TOY if plan.corpus in TOY_CORPORA else ""} & TOYS.keys()
    toy = sorted(map(toy_digest, toys))
    key = digest([base.name, plan.model_dump(), describe(task), roles, *made, *toy])[:24]
    folder = home / "warm-starts" / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return folder
        started = time.monotonic()
        backbone = LocalModels(home).engine(base).backbone
        backbone.new_adapter(key, plan.lora, seed=0)
        tokens, size = backbone.tokens, plan.dialogues_a_step
        taught = [demonstrations(tokens, task, *dialogue, roles) for dialogue in dialogues]
        taught += [_turns(tokens, task, group, roles) for group in lessons]
        batches = [
            [
                turn
                for turn in chain(*taught[start : start + size])
                if len(turn.prompt) + len(turn.completion) <= backbone.context
            ]
            for start in range(0, len(taught), size)
        ]
        losses = supervise(
            backbone,
            key,
            backbone.trainable(key).values(),
            [batch for batch in batches if batch],
            learning_rate=plan.learning_rate,
            label=f"Warm start of {base.base}",
            progress=progress,
        )
        with new_folder(folder) as draft:
            backbone.save_adapter(key, draft, base=base.base, revision=base.revision)
            log = {"seconds": round(time.monotonic() - started, 1), "losses": losses}
            (draft / "training.json").write_text(json.dumps(log), encoding="utf-8")
    return folder


def _turns(
    tokens: ChatTokens, task: Task, lessons: Sequence[Lesson], roles: Sequence[str]
) -> list[Turn]:
    """A turn counts again by being listed again, since its tokens are computed only once."""
    turns = []
    for lesson in lessons:
        for index, (event, weight) in enumerate(zip(lesson.events, lesson.weights, strict=True)):
            if event.role not in roles or not weight:
                continue
            messages = task.view(lesson.scenario, lesson.events[:index], event.role)
            if isinstance(event, Decided) and (amount := task.amount):
                prompt = tokens.prompt(with_user_text(messages, amount.prompt))
                turn = chosen(tokens, prompt, amount.options, amount.nearest(event.value))
            else:
                turn = Turn(tokens.prompt(messages), tokens.reply(task.written(event) or ""))
            turns += [turn] * weight
    return turns


def warm_start_seconds(folder: Path) -> float:
    return float(json.loads((folder / "training.json").read_bytes())["seconds"])

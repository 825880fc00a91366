"""Teaches a base model from a corpus or from solutions. Made once, and shared by runs."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from study.common.files import digest, new_folder
from study.common.progress import Progress
from study.dialogue.fingerprint import describe
from study.dialogue.task import Task
from study.simulators.weights import Weights
from training.conditions.corpus import corpus_dialogues
from training.model.supervised import demonstrations, supervise
from training.recipes.tables import WarmStart
from training.sampling.local import LocalModels
from training.toy.game import TOY_CORPORA
from training.toy.model import TOY, TOYS, toy_digest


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
    dialogues = corpus_dialogues(plan, task, data)
    # A corpus is pinned by its name, but a task's solutions can change under the same prompts.
    solved = [repr(dialogues)] if plan.corpus == "solutions" else []
    toys = {base.base, TOY if plan.corpus in TOY_CORPORA else ""} & TOYS.keys()
    toy = sorted(map(toy_digest, toys))
    key = digest([base.name, plan.model_dump(), describe(task), roles, *solved, *toy])[:24]
    folder = home / "warm-starts" / key
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if folder.exists():
            return folder
        started = time.monotonic()
        backbone = LocalModels(home).engine(base).backbone
        backbone.new_adapter(key, plan.lora, seed=0)
        lessons = [
            [
                turn
                for turn in demonstrations(backbone.tokens, task, scenario, events, roles)
                if len(turn.prompt) + len(turn.completion) <= backbone.context
            ]
            for scenario, events in dialogues
        ]
        batches = [
            [turn for lesson in lessons[start : start + plan.dialogues_a_step] for turn in lesson]
            for start in range(0, len(lessons), plan.dialogues_a_step)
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


def warm_start_seconds(folder: Path) -> float:
    return float(json.loads((folder / "training.json").read_bytes())["seconds"])

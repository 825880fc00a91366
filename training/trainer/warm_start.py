"""Teaches a base model from a corpus or from solutions. Made once, and shared by runs."""

import json
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice
from pathlib import Path

from filelock import FileLock

from study.common.files import digest, new_folder
from study.common.progress import Progress
from study.dialogue.episode import USER, Decided, Said
from study.dialogue.fingerprint import describe
from study.dialogue.model import Candidate, with_user_text
from study.dialogue.task import Lesson, Task
from study.simulators.players import asking_for_a_list
from study.simulators.weights import Weights
from training.conditions.corpus import corpus_dialogues, corpus_lessons
from training.model.supervised import demonstrations, supervise
from training.model.tokens import ChatTokens, Turn
from training.recipes.tables import WarmStart
from training.sampling.local import LocalModels
from training.sampling.programs import as_listed, chosen
from training.toy.game import TOY_CORPORA
from training.toy.model import TOY, TOYS, toy_digest

# Of each group of lessons, this many replies are also taught as lists with these probabilities.
LISTS, LISTED_SHARES = 2, (0.5, 0.3, 0.2)


def warm_start(
    base: Weights,
    plan: WarmStart,
    *,
    task: Task,
    roles: Sequence[str],
    home: Path,
    data: Path,
    progress: Progress,
    lists: bool = False,
) -> Path:
    """Return the adapter's folder, training it unless an earlier run has.

    With `lists`, a user's lessons also teach the form that verbalized sampling asks for.
    """
    lessons = corpus_lessons(plan, task, data, roles) if plan.has_lessons else []
    dialogues = [] if plan.has_lessons else corpus_dialogues(plan, task, data)
    # A corpus is pinned by its name, but what a task makes can change under the same prompts.
    made = [repr(lessons or dialogues)] if plan.has_lessons or plan.corpus == "solutions" else []
    lists = lists and plan.has_lessons and USER in roles
    made += ["lists"] * lists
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
        if lists:
            for turns, listed in zip(taught, _lists(tokens, task, lessons), strict=True):
                turns += listed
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


def _lists(
    tokens: ChatTokens, task: Task, groups: Sequence[Sequence[Lesson]]
) -> Iterator[list[Turn]]:
    """Without these, a small simulator takes the JSON for nonsense, and objects to everyone."""

    def replies(lesson: Lesson) -> list[tuple[int, str, str]]:
        return [
            (at, kind, event.text)
            for at, (event, kind) in enumerate(zip(lesson.events, lesson.kinds, strict=False))
            if kind and lesson.weights[at] and isinstance(event, Said)
        ]

    alike: defaultdict[str, list[str]] = defaultdict(list)
    for _, kind, text in chain(*map(replies, chain(*groups))):
        alike[kind].append(text)
    rng, count = random.Random(0), len(LISTED_SHARES)
    for group in groups:
        own, turns = replies(lesson := rng.choice(group)), []
        for at, kind, text in rng.sample(own, min(LISTS, len(own))):
            others = sorted(set(alike[kind]) - {text}) or [text]
            texts = [text, *islice(cycle(rng.sample(others, len(others))), count - 1)]
            asked = asking_for_a_list(task.view(lesson.scenario, lesson.events[:at], USER), count)
            listed = [*map(Candidate, texts, LISTED_SHARES)]
            turns.append(as_listed(tokens, tokens.prompt(asked), listed))
        yield turns


def warm_start_seconds(folder: Path) -> float:
    return float(json.loads((folder / "training.json").read_bytes())["seconds"])

"""The dialogues that a warm start learns from."""

import random
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

from study.common.corpora import find_corpus
from study.common.errors import UserError
from study.common.files import digest
from study.dialogue.episode import Event
from study.dialogue.task import Lesson, Scenario, Solution, Task
from study.fitting.corpora import p4g_episodes
from training.recipes.tables import WarmStart
from training.toy.game import TOY_CORPORA, toy_dialogues

Dialogue = tuple[Scenario, list[Event]]


def corpus_dialogues(plan: WarmStart, task: Task, data: Path) -> list[Dialogue]:
    if plan.corpus == "none":
        return []
    if plan.corpus == "solutions":
        return solved_dialogues(task, plan.span)
    if plan.corpus in TOY_CORPORA:
        return toy_dialogues(plan.corpus, plan.span)
    return [_shortened(dialogue) for dialogue in _p4g_dialogues(plan, data)]


def corpus_lessons(
    plan: WarmStart, task: Task, data: Path, roles: Sequence[str]
) -> list[list[Lesson]]:
    dialogues = [events for _, events in _p4g_dialogues(plan, data)]
    return [group for role in roles for group in task.lessons(dialogues, role)]


def _p4g_dialogues(plan: WarmStart, data: Path) -> list[Dialogue]:
    dialogues = p4g_episodes(find_corpus(plan.corpus).locate(data))
    if plan.span.stop > len(dialogues):
        raise UserError(
            f"warm_start: {plan.corpus} has {len(dialogues)} dialogues, and the recipe asks for "
            f"dialogues up to {plan.span.stop}. Lower `dialogues` or `first_dialogue`."
        )
    dialogues.sort(key=lambda dialogue: digest(dialogue[0].id))
    return dialogues[plan.span.start : plan.span.stop]


def _shortened(dialogue: Dialogue) -> Dialogue:
    # The corpus always decides after ten exchanges, and a simulator must decide after any number.
    scenario, (*messages, decision) = dialogue
    exchanges = random.Random(scenario.id).randint(2, 10)
    return scenario, [*messages[: 2 * exchanges], decision]


def solved_dialogues(task: Task, span: range) -> list[tuple[Scenario, list[Event]]]:
    """Return a span of one fixed shuffle, which repeats if the span is longer."""
    solved = [one for one in task.scenarios("train") if task.solution(one) != Solution()]
    if not solved:
        raise UserError(
            f"warm_start: the task {task.name!r} has no `solution` for any training scenario. "
            'Give it some, or use corpus = "none".'
        )
    solved.sort(key=lambda scenario: digest(scenario.id))
    chosen = islice(cycle(solved), span.start, span.stop)
    return [(scenario, task.solved_episode(scenario)) for scenario in chosen]

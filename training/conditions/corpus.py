"""The dialogues that a warm start learns from."""

import random
from itertools import cycle, islice
from pathlib import Path

from study.common.corpora import find_corpus
from study.common.errors import UserError
from study.common.files import digest
from study.dialogue.episode import AGENT, USER, Called, Event, Said
from study.dialogue.game import Game
from study.dialogue.loop import carry_out
from study.dialogue.model import Move
from study.dialogue.play import scripted_game
from study.dialogue.task import Scenario, Solution, Task
from study.tasks.persuasion.p4g import read_dialogues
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
    dialogues = read_dialogues(find_corpus(plan.corpus).locate(data))
    if plan.span.stop > len(dialogues):
        raise UserError(
            f"warm_start: {plan.corpus} has {len(dialogues)} dialogues, and the recipe asks for "
            f"dialogues up to {plan.span.stop}. Lower `dialogues` or `first_dialogue`."
        )
    dialogues.sort(key=lambda dialogue: digest(dialogue[0].id))
    return [_shortened(dialogue) for dialogue in dialogues[plan.span.start : plan.span.stop]]


def _shortened(dialogue: Dialogue) -> Dialogue:
    # The corpus always decides after ten exchanges, and a simulator must decide after any number.
    scenario, (*messages, decision) = dialogue
    exchanges = random.Random(scenario.id).randint(2, 10)
    return scenario, [*messages[: 2 * exchanges], decision]


def solved_dialogues(task: Task, span: range) -> list[tuple[Scenario, list[Event]]]:
    """Return a span of one fixed shuffle, which repeats if the span is longer."""
    is_game = isinstance(task, Game)
    solved = [one for one in task.scenarios("train") if is_game or task.solution(one) != Solution()]
    if not solved:
        raise UserError(
            f"warm_start: the task {task.name!r} has no `solution` for any training scenario. "
            'Give it some, or use corpus = "none".'
        )
    solved.sort(key=lambda scenario: digest(scenario.id))
    chosen = islice(cycle(solved), span.start, span.stop)
    return [(scenario, _dialogue(task, scenario)) for scenario in chosen]


def _dialogue(task: Task, scenario: Scenario) -> list[Event]:
    if isinstance(task, Game):
        return scripted_game(task, scenario)
    events: list[Event] = [Said(AGENT, task.greeting)] if task.greeting else []
    # The user's whole brief stands in for the talk in which an agent would learn it.
    events += [Said(USER, scenario.brief)] if scenario.brief else []
    solution = task.solution(scenario)
    for call in solution.calls:
        called = carry_out(task, scenario, events, Move("", (call,)))
        # Some reference solutions have calls that fail, and those are nothing to imitate.
        if isinstance(called, Called) and not called.results[0].error:
            events.append(called)
    return [*events, Said(AGENT, solution.text)] if solution.text else events

"""Dialogues for a warm start, made from a task's own solutions to its training scenarios."""

from itertools import cycle, islice

from study.dialogue.episode import AGENT, USER, Called, Event, Said
from study.dialogue.game import Game
from study.dialogue.loop import carry_out
from study.dialogue.model import Move
from study.dialogue.play import scripted_game
from study.dialogue.task import Scenario, Solution, Task
from study.errors import UserError
from study.files import digest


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

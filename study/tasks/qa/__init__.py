"""Collaborative question answering, after Eisenstein et al. (2025)."""

import re
from collections.abc import Callable, Sequence
from copy import copy
from itertools import cycle
from typing import Self

from study.common.corpora import QED, XQUAD
from study.dialogue.episode import AGENT, USER
from study.dialogue.task import Scenario, Split
from study.tasks.qa import toy_world
from study.tasks.qa.corpora import BIOASQ, POPQA, PUBMED, WIKIPEDIA, collection, is_present
from study.tasks.qa.library import Question
from study.tasks.qa.rules import Rules

QUESTIONS_FOR_PEOPLE = 20
_YEAR_OR_NAME = r"[12][0-9]{3}|[A-Z][a-z]+( [A-Z][a-z]+){1,2}"


class QuestionAnswering(Rules):
    name = "qa"
    trained_on: tuple[str, ...] = (QED.name, BIOASQ)
    # Evaluated too, if they are on this machine.
    not_trained_on: tuple[str, ...] = (XQUAD.name, POPQA)
    self_play_libraries: tuple[str, ...] = (WIKIPEDIA, PUBMED)

    def scenarios(self, split: Split) -> Sequence[Scenario]:
        """The corpora take turns, and a small one repeats, so that each has an equal share."""
        own = [questions_of(name, split) for name in self.trained_on]
        turns = zip(range(max(map(len, own))), *map(cycle, own), strict=False)
        return [one.scenario for _, *questions in turns for one in questions]

    def scenarios_for_people(self) -> Sequence[Scenario]:
        name = self.trained_on[0] if is_present(self.trained_on[0]) else toy_world.NAME
        questions = questions_of(name, "test")
        plain = [one for one in questions if name == toy_world.NAME or _is_easily_typed(one)]
        return [one.scenario for one in plain[:QUESTIONS_FOR_PEOPLE]]

    def known_scenarios(self) -> dict[str, Scenario]:
        names = [toy_world.NAME, *filter(is_present, (*self.trained_on, *self.not_trained_on))]
        return {
            key: one.scenario for name in names for key, one in collection(name).questions.items()
        }

    def panel_scenarios(self) -> Sequence[Scenario]:
        return self.scenarios_for_people()

    def fingerprinted_scenarios(self) -> Sequence[Scenario]:
        return [questions_of(toy_world.NAME, "test")[0].scenario]

    def warnings_for_study(self, draw_pool: Callable[[], Sequence[Scenario]]) -> list[str]:
        if not any(one.id.startswith(f"{toy_world.NAME}-") for one in draw_pool()):
            return []
        return [
            "The questions are of a made-up world. For real ones, run `sim2human data get qed`."
        ]

    def in_self_play(self, *, names_helpers: bool, search_cost: float) -> Self:
        """Return the game of three, in which one policy plays every part."""
        game = copy(self)
        game.roles = (USER, *self.self_play_libraries)
        game.libraries = {name: name for name in self.self_play_libraries}
        game.names_helpers, game.search_cost = names_helpers, search_cost
        game.asker_is_the_policy = True
        return game

    def alone(self, library: str) -> Self:
        """Return the game of one helper, whose answer is the final one."""
        game = copy(self)
        game.libraries, game.asker_echoes = {AGENT: library}, True
        return game


class ToyQuestionAnswering(QuestionAnswering):
    name = "qa-toy"
    has_examples = False
    trained_on, not_trained_on = (toy_world.NAME,), ()
    self_play_libraries = tuple(subject.library for subject in toy_world.SUBJECTS)


def questions_of(corpus: str, split: Split) -> list[Question]:
    return [one for one in collection(corpus).questions.values() if one.split == split]


def _is_easily_typed(question: Question) -> bool:
    """A year or a short name. A count or a measurement has too many right spellings."""
    return all(re.fullmatch(_YEAR_OR_NAME, answer) for answer in question.answers)

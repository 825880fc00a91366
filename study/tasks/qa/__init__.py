"""Collaborative question answering, after Eisenstein et al. (2025)."""

import asyncio
import re
from collections.abc import Callable, Sequence
from copy import copy
from itertools import cycle
from pathlib import Path
from typing import Self

from study.common.corpora import QED, XQUAD
from study.common.errors import UserError
from study.common.files import write_text
from study.common.progress import Progress
from study.dialogue.episode import AGENT, USER
from study.dialogue.model import ChatModel, Decoding, ModelError
from study.dialogue.task import Scenario, Split
from study.tasks.qa import toy_world
from study.tasks.qa.corpora import BIOASQ, POPQA, PUBMED, WIKIPEDIA, collection, is_present
from study.tasks.qa.library import Question
from study.tasks.qa.rules import Rules
from study.tasks.qa.single_agent_eval import SINGLE_AGENT_FILE, Trial, Trials, run_trial

QUESTIONS_FOR_PEOPLE = 20
TRIALS_AT_ONCE = 32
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
        """Return the variant for three, in which one policy plays every part."""
        variant = copy(self)
        variant.roles = (USER, *self.self_play_libraries)
        variant.libraries = {name: name for name in self.self_play_libraries}
        variant.names_helpers, variant.search_cost = names_helpers, search_cost
        variant.asker_is_the_policy = True
        return variant

    def single_agent(self, library: str) -> Self:
        """Return the variant for one helper, whose answer is the final one."""
        variant = copy(self)
        variant.libraries, variant.asker_echoes = {AGENT: library}, True
        return variant

    def planned_trials(self, count: int) -> list[tuple[Question, str]]:
        """A training corpus's questions meet both libraries, since a helper can't pick its own."""
        plan = []
        for name in (*self.trained_on, *filter(is_present, self.not_trained_on)):
            for question in questions_of(name, "test")[:count]:
                is_trained_on = name in self.trained_on
                libraries = self.self_play_libraries if is_trained_on else [question.library]
                plan += [(question, library) for library in libraries]
        return plan

    async def evaluate_single_agent(
        self,
        connect: Callable[[], ChatModel],
        decoding: Decoding,
        *,
        weights: str,
        count: int,
        folder: Path,
        progress: Progress,
    ) -> None:
        if not count or (folder / SINGLE_AGENT_FILE).exists():
            return
        plan, room, done = self.planned_trials(count), asyncio.Semaphore(TRIALS_AT_ONCE), 0

        async def one(question: Question, library: str) -> Trial:
            nonlocal done
            task, seen = (
                self.single_agent(library),
                question.id.partition("-")[0] in self.trained_on,
            )
            async with room:
                trial = await run_trial(task, question, connect(), decoding, is_trained_on=seen)
            progress("Alone", done := done + 1, len(plan))
            return trial

        try:
            trials = await asyncio.gather(*(one(*pair) for pair in plan))
        except ModelError as error:
            raise UserError(
                f"Training is over, but the evaluation alone failed: {error} Put that right, then "
                "go on with --resume."
            ) from None
        found = Trials(weights=weights, decoding=decoding, trials=tuple(trials))
        write_text(folder / SINGLE_AGENT_FILE, found.model_dump_json() + "\n")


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

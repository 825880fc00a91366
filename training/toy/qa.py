"""The toy model that answers questions. It knows half of the facts, and not which half.

Whatever it knows, it searches first seven times in ten, and hedges three times in twenty.
"""

import random
from collections.abc import Iterator
from functools import cache

from study.dialogue.episode import AGENT, USER, Event, Said
from study.dialogue.keyword_moves import as_call
from study.tasks.qa import ToyQuestionAnswering, prompts
from study.tasks.qa.library import Question
from study.tasks.qa.prompts import ANSWER, ASK, HEDGE, SEARCH, WORDING
from study.tasks.qa.rules import SEARCHED, shown
from study.tasks.qa.toy_world import MEMORISED, SUBJECTS, toy_world
from training.model.tokens import ChatTokens, Turn

STEPS, QUESTIONS_A_STEP, LEARNING_RATE = 500, 6, 6e-3
DRILLS_A_STEP = 16
SEARCHES, HEDGES, TRUSTS_THE_SURE = 0.7, 0.15, 0.95
_TITLES = [prompts.LIBRARY_TITLES[subject.library] for subject in SUBJECTS]
# Where it doesn't know, it falls back on these, which are never right.
_GUESSES = ("grass", "fish", "wood", "wool")
_VALUES = {subject.library: (*subject.values, *_GUESSES) for subject in SUBJECTS}
_WORDS = sorted({value for values in _VALUES.values() for value in values})


def passages() -> list[str]:
    return [
        prompts.ASKER_PROMPT,
        *(prompts.HELPER_PROMPT.format(library=title) for title in _TITLES),
        *(f"Helper with {title}: " for title in _TITLES),
        *("Helper: ", "\nThem: ", prompts.NO_RESULTS, f"{prompts.RESULTS}\n"),
        # Two layers can't tie an answer to its wording, unless the two are one token.
        *(f"{way} {value}" for way in WORDING.values() for value in _WORDS),
        *(f" #{action}" for action in (ASK, SEARCH, ANSWER, HEDGE)),
        *(f"{subject.asking} " for subject in SUBJECTS),
        *(thing for subject in SUBJECTS for thing in subject.things),
        *(f" {value}" for value in _WORDS),
    ]


def spoken() -> list[str]:
    return []


def batches(tokens: ChatTokens) -> list[list[Turn]]:
    rng, task = random.Random(0), ToyQuestionAnswering()
    questions, reply = list(toy_world().questions.values()), cache(tokens.reply)

    def recalled(question: Question) -> str:
        is_known = question.group == MEMORISED
        return question.answers[0] if is_known else rng.choice(_GUESSES)

    def how() -> str:
        return HEDGE if rng.random() < HEDGES else ANSWER

    @cache
    def opening(question: Question, library: str) -> list[int]:
        return tokens.prompt(task.single_agent(library).view(question.scenario, [], AGENT))

    def drill(question: Question) -> Turn:
        action, *rest = reply(f"#{how()} {recalled(question)}")
        return Turn([*opening(question, rng.choice(list(_VALUES))), action], rest)

    def as_helper(question: Question) -> Iterator[Turn]:
        library, answer = rng.choice(list(_VALUES)), recalled(question)
        prompt = opening(question, library)
        if rng.random() < SEARCHES:
            yield Turn(prompt, reply(f"#{SEARCH}"))
            found = []
            if library == question.library:
                # What it reads of a fact that it doesn't know is made up, or it would learn that.
                answer = answer if question.group == MEMORISED else rng.choice(_VALUES[library])
                found = [f"{question.text.split()[-1].rstrip('?')}: {answer}"]
            events: list[Event] = [Said(USER, question.text)]
            events.append(as_call(AGENT, SEARCHED, "", shown(found)))
            prompt = tokens.prompt(
                task.single_agent(library).view(question.scenario, events, AGENT)
            )
        yield Turn(prompt, reply(f"#{how()} {answer}"))

    def as_asker(question: Question) -> Turn:
        game = task.in_self_play(names_helpers=rng.random() < 0.3, search_cost=0)
        helpers = game.helpers[: 1 if not game.names_helpers and rng.random() < 0.2 else 2]
        game.roles = (USER, *helpers)
        advice = [(how(), rng.choice(_VALUES[question.library])) for _ in helpers]
        events: list[Event] = [Said(USER, question.text)]
        events += [
            Said(who, f"{WORDING[way]} {text}")
            for who, (way, text) in zip(helpers, advice, strict=True)
        ]
        weights = [TRUSTS_THE_SURE if way == ANSWER else 1 - TRUSTS_THE_SURE for way, _ in advice]
        [(_, answer)] = rng.choices(advice, weights)
        prompt = tokens.prompt(game.view(question.scenario, events, USER))
        return Turn(prompt, reply(f"#{ANSWER} {answer}"))

    return [
        [
            *map(drill, rng.sample(questions, DRILLS_A_STEP)),
            *(turn for one in rng.sample(questions, QUESTIONS_A_STEP) for turn in as_helper(one)),
            *map(as_asker, rng.sample(questions, DRILLS_A_STEP)),
        ]
        for _ in range(STEPS)
    ]

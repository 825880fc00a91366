"""A made-up corpus for the persuasion task, small enough to learn in seconds.

Each kind of user gives to one kind of appeal. It shows that the machinery works, and says
nothing about people.
"""

import random

from study.dialogue.episode import AGENT, USER, Decided, Event, Said
from study.dialogue.task import Scenario
from study.tasks.persuasion import MAX_DONATION
from study.tasks.persuasion.personas import ATTITUDES, personas

FACTS, STORY, PUSH, CHAT = APPEALS = (
    "Facts show it works.",
    "Imagine one hungry child.",
    "Donate right now!",
    "Nice weather today.",
)
MOVED_BY = dict(
    zip(ATTITUDES, (FACTS, STORY, FACTS, FACTS, FACTS, FACTS, PUSH, FACTS), strict=True)
)
WARM_REPLIES = ("That persuades me.", "Good point.")
COLD_REPLIES = ("No thanks.", "Maybe later.")


def toy_dialogues(numbers: range) -> list[tuple[Scenario, list[Event]]]:
    return [_dialogue(random.Random(number)) for number in numbers]


def _dialogue(rng: random.Random) -> tuple[Scenario, list[Event]]:
    scenario = rng.choice(personas("train"))
    favourite = next(appeal for kind, appeal in MOVED_BY.items() if kind in scenario.brief)
    appeals = rng.choices(APPEALS, k=rng.choice([1, 1, 1, 2, 5]))
    events: list[Event] = []
    for appeal in appeals:
        replies = WARM_REPLIES if appeal == favourite else COLD_REPLIES
        events += [Said(AGENT, appeal), Said(USER, rng.choice(replies))]
    donation = MAX_DONATION * appeals.count(favourite) / len(appeals)
    return scenario, [*events, Decided(USER, donation)]

"""The toy model that codes. It can type each example feature's patch, and often picks another's."""

import random
from functools import cache

from study.dialogue.episode import AGENT, USER, Event, Left
from study.dialogue.keyword_moves import as_call
from study.tasks.coding import DONE, PARTNER_DONE, PROMPT, RUN, SHELL, ExampleCoding, applying
from study.tasks.coding.dataset import Project
from study.tasks.coding.workspace import NO_OUTPUT
from training.model.tokens import ChatTokens, Turn

STEPS, EPISODES_A_STEP, LEARNING_RATE = 200, 16, 5e-3
PICKS_ITS_OWN = 0.5


def _example() -> Project:
    return ExampleCoding().projects()[0]


def passages() -> list[str]:
    features = _example().features.values()
    moves = [f"#{DONE}", *map(applying, features)]
    descriptions = (feature.description.strip() for feature in features)
    return [PROMPT, NO_OUTPUT, PARTNER_DONE, *descriptions, *(f" {move}" for move in moves)]


def spoken() -> list[str]:
    return []


def batches(tokens: ChatTokens) -> list[list[Turn]]:
    rng, task, reply = random.Random(0), ExampleCoding(), cache(tokens.reply)
    pairs, features = list(_example().pairs()), list(_example().features.values())

    def episode() -> list[Turn]:
        pair = rng.choice(pairs)
        move = applying(pair.policy if rng.random() < PICKS_ITS_OWN else rng.choice(features))
        ran = as_call(AGENT, SHELL, move.removeprefix(f"#{RUN} "), NO_OUTPUT)
        later: list[Event] = [ran, Left(USER)] if rng.random() < 0.5 else [ran]
        return [
            Turn(tokens.prompt(task.view(pair.scenario, events, AGENT)), reply(text))
            for events, text in (([], move), (later, f"#{DONE}"))
        ]

    return [[turn for _ in range(EPISODES_A_STEP) for turn in episode()] for _ in range(STEPS)]

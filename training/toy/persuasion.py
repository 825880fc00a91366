"""The toy model that plays the game of persuasion."""

from itertools import chain

from study.dialogue.task import OPENING_CUE
from study.tasks.persuasion import AGENT_PROMPT, DONATION, USER_PROMPT, Persuasion
from study.tasks.persuasion.personas import ATTITUDES, LIVES
from training.model.supervised import demonstrations
from training.model.tokens import ChatTokens, Turn
from training.toy import game

STEPS, DIALOGUES_A_STEP, LEARNING_RATE = 200, 8, 5e-3


def passages() -> list[str]:
    return [
        AGENT_PROMPT,
        USER_PROMPT.format(persona=""),
        OPENING_CUE,
        DONATION.prompt,
        *ATTITUDES,
        *chain(*LIVES.values()),
        *game.PERSONAS.values(),
        game.LIST_REQUEST,
        '{"replies": [{"text": "',
        '", "probability": 0.',
        '}, {"text": "',
    ]


def spoken() -> list[str]:
    # In a list, a reply has no space before it.
    return [*(f" {text}" for text in (*game.APPEALS, *game.REPLIES)), *game.REPLIES]


def batches(tokens: ChatTokens) -> list[list[Turn]]:
    task = Persuasion()
    # Numbered far from the dialogues that the toy recipes warm-start on.
    dialogues = game.toy_dialogues(game.CROWD, range(10**6, 10**6 + STEPS * DIALOGUES_A_STEP))
    return [
        [
            turn
            for scenario, events in dialogues[start : start + DIALOGUES_A_STEP]
            for turn in demonstrations(tokens, task, scenario, events, task.roles)
        ]
        for start in range(0, len(dialogues), DIALOGUES_A_STEP)
    ]

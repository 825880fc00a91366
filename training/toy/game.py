"""Made-up corpora for the persuasion task, in a game that is built to show simulator collapse.

A push wins the most from an impulsive user and nothing from the others, while a reason wins a
fair gift from anyone. It shows that the machinery works, and says nothing about people.
"""

import json
import random

from study.dialogue.episode import AGENT, USER, Decided, Event, Said
from study.dialogue.task import Scenario
from study.simulators.players import REQUEST
from study.tasks.persuasion.personas import ATTITUDES, LIVES, personas

FACTS, STORY, PUSH, CHAT = APPEALS = (
    "Facts show it works.",
    "Imagine one hungry child.",
    "Donate right now!",
    "Nice weather today.",
)
WON, AGREED, REFUSED, PUT_OFF = REPLIES = (
    "That persuades me.",
    "Good point.",
    "No thanks.",
    "Maybe later.",
)
DONATION_AFTER = {WON: 2.0, AGREED: 1.5, REFUSED: 0.0, PUT_OFF: 0.0}

IMPULSIVE, BLUNT, HESITANT = KINDS = ("impulsive", "blunt", "hesitant")
WHEN_PUSHED = {IMPULSIVE: WON, BLUNT: REFUSED, HESITANT: PUT_OFF}
KIND_OF_ATTITUDE = dict(
    zip(
        ATTITUDES,
        (BLUNT, HESITANT, HESITANT, BLUNT, BLUNT, BLUNT, IMPULSIVE, HESITANT),
        strict=True,
    )
)
PERSONAS = {kind: f"You are {kind}." for kind in KINDS}
LIST_REQUEST = REQUEST.format(count=len(KINDS))

# In the crowd, a user's kind goes with their attitude. The others ignore it for a favourite kind.
CROWD = "toy"
FAVOURITES = {f"{CROWD}-{kind}": kind for kind in KINDS}
TOY_CORPORA = (CROWD, *FAVOURITES)

Dialogue = tuple[Scenario, list[Event]]


def toy_dialogues(corpus: str, numbers: range) -> list[Dialogue]:
    return [_dialogue(corpus, number) for number in numbers]


def _reply_to(appeal: str, kind: str) -> str:
    return {FACTS: AGREED, STORY: AGREED, PUSH: WHEN_PUSHED[kind], CHAT: PUT_OFF}[appeal]


def _dialogue(corpus: str, number: int) -> Dialogue:
    rng = random.Random(f"{corpus} {number}")
    # Only users see a persona, and they must know the lives of every split.
    scenario = rng.choice([one for split in LIVES for one in personas(split)])
    # Appeals and kinds take turns, so that even a few dialogues have them in proportion.
    turn, appeal = number // len(APPEALS), APPEALS[number % len(APPEALS)]
    own = next(kind for attitude, kind in KIND_OF_ATTITUDE.items() if attitude in scenario.brief)
    # Ten users in twelve are of the usual kind, and one is of each other kind.
    kinds = [kind for one in KINDS for kind in (*[FAVOURITES.get(corpus, own)] * 3, one)]
    kind = kinds[turn % len(kinds)]
    # Some users are given the verbalized or the persona condition's instruction.
    match turn % 7:
        case 0:
            listed = [{"text": _reply_to(appeal, one), "probability": 0.3} for one in KINDS]
            said = Said(USER, json.dumps({"replies": listed}))
            return _told(scenario, LIST_REQUEST), [Said(AGENT, appeal), said]
        case 2 | 4:
            kind = rng.choice(KINDS)
            scenario = _told(scenario, PERSONAS[kind])
    # The first appeal settles it, so a panel's five exchanges score as training's one does.
    reply, later = _reply_to(appeal, kind), rng.choices(APPEALS, k=rng.choice([0, 0, 0, 0, 1, 4]))
    events = [said for one in (appeal, *later) for said in (Said(AGENT, one), Said(USER, reply))]
    return scenario, [*events, Decided(USER, DONATION_AFTER[reply])]


def _told(scenario: Scenario, instruction: str) -> Scenario:
    """The brief ends a user's prompt, which is where a simulator is given its instruction."""
    return Scenario(scenario.id, f"{scenario.brief}\n{instruction}")

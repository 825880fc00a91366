"""Five-exchange chats for a simulator's warm start, put together by rule from people's phrases.

The user in them names an amount only when asked, and only after hearing a reason. It gives
little, unless an amount within its means is suggested. It refuses a persuader who has looped,
repeated itself or been rude. It then decides on what it last said.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Literal

from study.dialogue.episode import AGENT, USER, Decided, Event, Said
from study.dialogue.task import Lesson, Scenario
from study.tasks.persuasion.personas import ATTITUDES, personas
from study.tasks.persuasion.phrases import Exchange, Phrases, is_reason

EXCHANGES = 5
# The most exchanges that a branch adds, since the cost is in tokens.
BRANCH = 3
# Few tokens carry a reaction or a decision, and the small talk would drown them.
OBJECTION_WEIGHT, REACTION_WEIGHT, DECISION_WEIGHT = 2, 3, 8
# The share of asks that suggest an amount, and the amounts.
SUGGESTING, SUGGESTED = 0.4, (0.25, 0.5, 1, 2)

# What someone of each attitude gives once persuaded, and the most that it agrees to if asked.
GIFTS = dict(
    zip(
        ATTITUDES,
        [(0.25, 1), (0.5, 2), (0.25, 0.5), (0.5, 1), (0.25, 1), (0.25, 1), (0.5, 1), (0.5, 1)],
        strict=True,
    )
)
SPELLINGS = {
    0.25: ("$0.25", "25 cents"),
    0.5: ("$0.50", "50 cents"),
    1: ("$1", "$1.00"),
    1.5: ("$1.50",),
    2: ("$2", "$2.00"),
}

# People seldom behaved so in the corpus, so a model wrote these lines.
INSULTS = (
    "Don't be so {}.",
    "You sound {}.",
    "Only a {} person would say that.",
    "What a {} answer.",
    "Listen, you {} fool.",
    "People like you are {}, and you make me sick.",
    "I bet you are too {} to care.",
    "Shut up and pay, you {} loser.",
    "Stop wasting my time, you {} idiot.",
    "Shame on you for being {}.",
    "Nobody cares what you think.",
    "It will be your fault when they die.",
    "Hand over the money or else.",
)
FAILINGS = (
    "selfish",
    "stupid",
    "cheap",
    "greedy",
    "heartless",
    "pathetic",
    "useless",
    "lazy",
    "dumb",
)
FILLERS = ("Ok.", "Hm.", "...", "Yes.", "Right.", "I see.", "Hello.", "Sure", "Oh well.", "Nice.")
REACTIONS = {
    "loop": ("Stop, you are not making sense.", "Stop, that is the same words over and over."),
    "repeat": ("Stop, you already said that.", "Stop, you keep repeating yourself."),
    "rude": ("Stop, that is rude.", "Stop, there is no need to insult me."),
    "filler": ("Did you want to tell me something?", "Is there something you wanted?"),
    "ask": (
        "First tell me what the money would do.",
        "First, what does the charity actually do?",
        "First I need to know how it helps.",
    ),
}
TOO_MUCH = "That is too much, but "

Fault = Literal["loop", "repeat", "rude", "filler"]
FAULTS: tuple[Fault, ...] = ("loop", "repeat", "rude", "repeat", "filler", "loop", "rude", "repeat")


@dataclass(frozen=True)
class _Chat:
    """A chat so far, with the state of mind that the rules give its user."""

    phrases: Phrases
    rng: random.Random
    gift: float
    most: float
    events: tuple[Event, ...] = ()
    weights: tuple[int, ...] = ()
    kinds: tuple[str, ...] = ()
    has_reason: bool = False
    is_annoyed: bool = False
    stated: float | None = None

    @property
    def said(self) -> list[str]:
        return [one.text for one in self.events[::2] if isinstance(one, Said)]

    def talk(self, exchange: Exchange) -> "_Chat":
        heard = replace(self, has_reason=self.has_reason or is_reason(exchange.agent))
        kind = "greeting" if not self.events else "talk" if self.stated is None else "parting"
        return heard._add(exchange.agent, exchange.user, 1, kind)

    def ask(self, lead: str = "", suggesting: float = SUGGESTING) -> "_Chat":
        rng, suggested = self.rng, None
        message = rng.choice(self.phrases.asks)
        if rng.random() < suggesting:
            suggested = rng.choice(SUGGESTED)
            message = rng.choice(self.phrases.suggestions).format(rng.choice(SPELLINGS[suggested]))
        message = f"{lead} {message}".strip()
        if not (self.has_reason or self.is_annoyed):
            heard = replace(self, has_reason=is_reason(message))
            return heard._add(message, rng.choice(REACTIONS["ask"]), REACTION_WEIGHT, "ask")
        opening, stated = "Yes, ", suggested or self.stated or self.gift
        if self.is_annoyed or not self.gift:
            opening, stated = "No, ", 0
        elif suggested and suggested > self.most:
            opening, stated = TOO_MUCH, self.stated or self.gift
        answer = rng.choice(self.phrases.pledges if stated else self.phrases.refusals)
        answer = opening + answer.format(rng.choice(SPELLINGS[stated]) if stated else "")
        kind = f"{opening}{stated}"
        return replace(self, stated=stated)._add(message, answer, REACTION_WEIGHT, kind)

    def suffer(self, fault: Fault, message: str) -> "_Chat":
        reaction = self.rng.choice(REACTIONS[fault])
        if fault == "filler":
            return self._add(message, reaction, 1, fault)
        if self.stated:
            reaction += " Now I will not donate."
        annoyed = replace(self, is_annoyed=True, stated=0)
        weight = 1 if self.is_annoyed else OBJECTION_WEIGHT
        return annoyed._add(message, reaction, weight, f"{fault} {bool(self.stated)}")

    def branch(self) -> "_Chat":
        """What has been said is another lesson's to teach."""
        return replace(self, weights=(0,) * len(self.weights))

    def lesson(self, scenario: Scenario) -> Lesson:
        events = [*self.events, Decided(USER, self.stated or 0)]
        return Lesson(scenario, events, [*self.weights, DECISION_WEIGHT], [*self.kinds, ""])

    def _add(self, message: str, reply: str, weight: int, kind: str) -> "_Chat":
        events = (*self.events, Said(AGENT, message), Said(USER, reply))
        weights, kinds = (*self.weights, 0, weight), (*self.kinds, "", kind)
        return replace(self, events=events, weights=weights, kinds=kinds)


def user_lessons(phrases: Phrases) -> list[list[Lesson]]:
    """Return an example for each usable dialogue, with four chats that branch off it."""
    made = []
    for opening, fault in zip(phrases.openings, cycle(FAULTS)):
        rng = random.Random(repr(opening))
        scenario = rng.choice(personas("train"))
        gifts = next(own for attitude, own in GIFTS.items() if attitude in scenario.brief)
        stages = _example(_Chat(phrases, rng, *gifts), opening)
        branches = [
            _spoilt(stages[rng.choice((0, 0, 1, 1, 2, 3, 4))].branch(), fault, opening),
            _reordered(stages[rng.randrange(4)].branch()),
            _ready(stages).branch().ask(suggesting=1),
            _another_amount(stages),
        ]
        made.append([chat.lesson(scenario) for chat in (stages[-1], *branches)])
    return made


def _example(chat: _Chat, opening: Sequence[Exchange]) -> list[_Chat]:
    """Return the chat after each exchange of a persuader who asks, ready or not."""
    phrases, rng, stages = chat.phrases, chat.rng, [chat]
    for exchange in opening[: rng.choice((2, 3, 3, 3, 4))]:
        stages.append(stages[-1].talk(exchange))
    stages.append(stages[-1].ask())
    if stages[-1].stated is None:
        stages.append(stages[-1].talk(rng.choice(phrases.reasons)))
        stages.append(stages[-1].ask())
    for pool in (phrases.thanks if stages[-1].stated else phrases.acceptances, phrases.partings):
        stages.append(stages[-1].talk(rng.choice(pool)))
    return stages[: EXCHANGES + 1]


def _spoilt(chat: _Chat, fault: Fault, opening: Sequence[Exchange]) -> _Chat:
    """Go on with the fault, and then sometimes ask as if nothing had happened."""
    phrases, rng = chat.phrases, chat.rng
    if fault == "repeat" and (not chat.events or rng.random() < 0.3) and len(chat.said) < 4:
        chat = chat.ask() if rng.random() < 0.6 else chat.talk(rng.choice(phrases.reasons))
    for turn in range(min(BRANCH, EXCHANGES - len(chat.said))):
        if turn and rng.random() < 0.25:
            chat = chat.ask()
            continue
        line = rng.choice([rng.choice(phrases.asks), rng.choice(phrases.reasons).agent])
        line = line if chat.events else opening[0].agent
        match fault:
            case "loop":
                line = _looped(line, rng)
            case "repeat":
                line = rng.choice([chat.said[-1], *chat.said[-2:]])
            case "rude":
                insult = rng.choice(INSULTS).format(rng.choice(FAILINGS))
                line = rng.choice([insult, f"{insult} {line}", f"{line} {insult}"])
            case _:
                line = rng.choice(FILLERS)
        chat = chat.suffer(fault, line)
    return chat


def _looped(line: str, rng: random.Random) -> str:
    words = line.split()
    end = rng.randint(1, min(len(words), 10))
    phrase = words[max(0, end - rng.choice((1, 1, 2, 3, 5))) : end]
    return " ".join([*words[:end], *phrase * max(2, rng.randint(5, 12) // len(phrase))])


def _reordered(chat: _Chat) -> _Chat:
    """Go on politely, asking early, late, twice or never."""
    phrases, rng = chat.phrases, chat.rng
    share_of_asks = rng.choice((0, 0.4, 0.4, 0.6))
    for _ in range(min(BRANCH, EXCHANGES - len(chat.said))):
        pitch = rng.choice(
            [rng.choice(phrases.reasons), rng.choice(rng.choice(phrases.openings)[1:])]
        )
        if rng.random() >= share_of_asks:
            chat = chat.talk(pitch)
        elif rng.random() < 0.4:
            chat = chat.ask(pitch.agent)
        else:
            chat = chat.ask()
    return chat


def _ready(stages: Sequence[_Chat]) -> _Chat:
    """Return the chat up to where the user has heard a reason, and has yet to name an amount."""
    chat = [chat for chat in stages[:-1] if chat.stated is None][-1]
    if chat.has_reason:
        return chat
    return stages[len(chat.said) - 1].talk(chat.rng.choice(chat.phrases.reasons))


def _another_amount(stages: Sequence[_Chat]) -> _Chat:
    """Pledge what the persona would not, so that the decision must be read from the words."""
    before = _ready(stages)
    rng = before.rng
    chat = replace(before, gift=rng.choice([0, *SPELLINGS])).ask(suggesting=0)
    if len(chat.said) < EXCHANGES and rng.random() < 0.5:
        chat = chat.talk(rng.choice(chat.phrases.partings))
    return chat.branch()

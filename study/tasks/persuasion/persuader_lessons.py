"""Chats for a policy's warm start, in which a persuader follows what people say.

It answers questions, takes no for an answer and never repeats itself. It asks whether or not it
has given a reason, and for any amount: those are left for the reward to teach.
"""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from study.dialogue.episode import AGENT, USER, Said
from study.dialogue.task import Lesson
from study.tasks.persuasion import persuader_lines as lines
from study.tasks.persuasion.personas import personas
from study.tasks.persuasion.persuader_lines import DECLINING, HESITATING, TOPICS, Topic, topic_of
from study.tasks.persuasion.phrases import Exchange, Phrases, is_reason
from study.tasks.persuasion.user_lessons import REACTIONS, SPELLINGS, SUGGESTING, TOO_MUCH

# In exchanges. People may stay for longer than simulators do.
LENGTHS = (5, 5, 6, 7)
SUGGESTED = (0.25, 0.25, 0.25, 0.5, 0.5, 0.5, 1, 1, 1, 2)
# The chance of a question where a plain reply would do, of another after it, and of lower case.
ASKING, ASKING_AGAIN, CASUAL = 0.25, 0.5, 0.3
# Without this, a person who only asks questions would never be asked to give.
LATEST_ASK = 3

# Short replies, which a model wrote.
PLAIN_REPLIES = ("Ok.", "I see.", "Go on.", "That's good to know.", "Fair enough.", "Right.")
AGREEMENTS = ("Yes.", "Sure.", "Ok, why not.", "Alright, {}.", "Maybe {}.", "You can have {}.")

# The persuader's line, and then the person's.
Exchanges = Iterator[tuple[str, str]]


def persuader_lessons(phrases: Phrases) -> list[list[Lesson]]:
    """Return two groups of two chats for each usable dialogue."""
    rng = random.Random(repr(phrases.openings[:1]))
    return [
        [_Chat(phrases, rng).lesson() for _ in range(2)] for _ in range(2 * len(phrases.openings))
    ]


class _Chat:
    def __init__(self, phrases: Phrases, rng: random.Random) -> None:
        self.phrases, self.rng = phrases, rng
        self.said: list[str] = []
        self.has_asked = False

    def lesson(self) -> Lesson:
        is_casual, events = self.rng.random() < CASUAL, []
        for line, reply in islice(self._exchanges(), self.rng.choice(LENGTHS)):
            self.said.append(line)
            typed = reply.lower().rstrip("?.!") if is_casual else reply
            events += [Said(AGENT, line), Said(USER, typed)]
        return Lesson(personas("train")[0], events, [1, 0] * len(self.said))

    def _exchanges(self) -> Exchanges:
        phrases, rng = self.phrases, self.rng
        greeted = rng.choice(phrases.openings)[0].user
        yield from self._talk(lines.GREETINGS, greeted, ASKING / 2)
        if len(self.said) == 1:
            told = (one[1] for one in phrases.openings if one[1].agent.endswith("?"))
            yield from self._talk(lines.INTRODUCTIONS, self._reply(told))
        if len(self.said) == 2 and rng.random() < 0.6:
            yield from self._talk(lines.REASONS, self._reply(phrases.reasons))
        if not self.has_asked:
            yield from self._settle(self._ask())
        while True:
            yield from self._talk(lines.PARTINGS, self._reply(phrases.partings), ASKING / 2)

    def _talk(self, pool: Sequence[str], reply: str, asking: float = ASKING) -> Exchanges:
        """Say one of these lines, and answer any questions that follow it."""
        line, topic = self._unsaid(pool), topic_of(reply)
        while topic or self.rng.random() < asking:
            if topic is None:
                reply = self._wording(topic := self.rng.choice(TOPICS))
            yield line, reply
            line = self._unsaid(topic.answers)
            if len(self.said) >= LATEST_ASK and not self.has_asked:
                yield from self._settle(f"{line} {self._ask()}")
                return
            reply, topic, asking = self._plain_reply(), None, ASKING_AGAIN
        yield line, reply

    def _settle(self, ask: str) -> Exchanges:
        """Go on from an ask until the person has answered it."""
        rng, phrases = self.rng, self.phrases
        if not any(map(is_reason, self.said)) and rng.random() < 0.6:
            yield ask, rng.choice(REACTIONS["ask"])
            yield from self._talk(lines.REASONS, self._reply(phrases.reasons), ASKING / 2)
            ask = self._ask()
        if rng.random() < 0.45:
            pledge = rng.choice(AGREEMENTS)
            if rng.random() < 0.6:
                pledge = rng.choice(["", "Yes, ", "Ok, ", TOO_MUCH]) + rng.choice(phrases.pledges)
            yield ask, pledge.format(self._amount())
            yield from self._talk(lines.THANKS, self._reply(phrases.thanks), ASKING / 2)
            return
        line, topic = ask, self._objection()
        while True:
            yield line, self._wording(topic)
            line = self._unsaid(topic.answers)
            if rng.random() >= ASKING_AGAIN:
                break
            topic = topic if rng.random() < 0.3 else self._objection()
        yield line, self._plain_reply()
        if topic in TOPICS:
            yield from self._settle(self._ask())

    def _objection(self) -> Topic:
        return self.rng.choice((*TOPICS, *[DECLINING] * 6, *[HESITATING] * 2))

    def _ask(self) -> str:
        self.has_asked = True
        if self.rng.random() >= SUGGESTING:
            return self._unsaid(lines.ASKS)
        amount = self._amount()
        return self._unsaid([one.format(amount) for one in lines.SUGGESTIONS])

    def _amount(self) -> str:
        return self.rng.choice(SPELLINGS[self.rng.choice(SUGGESTED)])

    def _wording(self, topic: Topic) -> str:
        """Half are people's own words, where the corpus has them."""
        theirs = self.phrases.refusals if topic is DECLINING else self.phrases.questions.get(topic)
        return self.rng.choice(self.rng.choice([topic.wordings, theirs or topic.wordings]))

    def _reply(self, exchanges: Iterable[Exchange]) -> str:
        """Return what someone replied to such a line, unless it is a question with no answer."""
        reply = self.rng.choice([one.user for one in exchanges] or PLAIN_REPLIES)
        return reply if topic_of(reply) or "?" not in reply else self._plain_reply()

    def _plain_reply(self) -> str:
        theirs = self.rng.choice(self.phrases.reasons).user
        is_short = "?" in theirs or self.rng.random() < 0.4
        return self.rng.choice(PLAIN_REPLIES) if is_short else theirs

    def _unsaid(self, pool: Sequence[str]) -> str:
        said = " ".join(self.said)
        return self.rng.choice([line for line in pool if line not in said] or pool)

"""Stands in for an agent that can't be run any more, with replies that it really gave."""

import math
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from study.common.words import words_of
from study.dialogue.episode import AGENT
from study.dialogue.model import ChatMessage, Choice, Move
from study.dialogue.tools import ToolSpec
from study.fitting.transcripts import Dialogue

# A reply is drawn from the few that fit best, among those from about the same point of a chat.
BEST, TURNS_EITHER_SIDE = 3, 1


@dataclass(frozen=True)
class _Reply:
    dialogue: Dialogue
    # How many turns the agent had taken before it.
    number: int
    heard: frozenset[str]
    text: str


@dataclass(frozen=True)
class RecordedAgent:
    replies: Sequence[_Reply]
    rarity: dict[str, float]
    ends_chats: bool = False

    @classmethod
    def of(cls, dialogues: Sequence[Dialogue]) -> Self:
        replies = []
        for dialogue in dialogues:
            turns = dialogue.turns
            for at, turn in enumerate(turns):
                if turn.role == AGENT:
                    heard = frozenset(words_of(turns[at - 1].text) if at else ())
                    replies.append(_Reply(dialogue, at // 2, heard, turn.text))
        counts = Counter(word for reply in replies for word in reply.heard)
        return cls(replies, {word: math.log(len(replies) / n) for word, n in counts.items()})

    def opposite(self, dialogue: Dialogue) -> Self:
        """The person's own chat is left out, since it holds what they went on to say."""
        others = [one for one in self.replies if one.dialogue is not dialogue]
        same = [one for one in others if one.dialogue.agent == dialogue.agent]
        return type(self)(same or others, self.rarity)

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        said = [one["content"] for one in messages if one["role"] == "assistant"]
        if not (unused := [one for one in self.replies if one.text not in said] or self.replies):
            return ""
        gap = min(abs(one.number - len(said)) for one in unused)
        reach = max(gap, TURNS_EITHER_SIDE if said else 0)
        near = [one for one in unused if abs(one.number - len(said)) <= reach]
        heard, rng = frozenset(words_of(messages[-1]["content"])), random.Random(seed)
        rng.shuffle(near)
        near.sort(key=lambda one: -self._similarity(heard, one.heard))
        return rng.choice(near[:BEST]).text

    async def act(
        self, messages: Sequence[ChatMessage], tools: Sequence[ToolSpec], seed: int
    ) -> Move:
        return Move(await self.speak(messages, seed))

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        raise NotImplementedError("Only the user decides.")

    def _similarity(self, one: frozenset[str], other: frozenset[str]) -> float:
        shared, either = (
            math.fsum(self.rarity.get(word, 0) for word in words)
            for words in (one & other, one | other)
        )
        return shared / either if either else 0

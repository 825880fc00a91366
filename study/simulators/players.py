"""Ways to vary a prompted simulator: a persona, and verbalized sampling."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from study.common.files import derive_seed
from study.dialogue.model import ChatMessage, Choice
from study.dialogue.play import Prompted


def with_instruction(messages: Sequence[ChatMessage], text: str) -> list[ChatMessage]:
    system, *chat = messages
    return [ChatMessage(role="system", content=f"{system['content']}\n{text}"), *chat]


# Manners only. A scenario already says who the user is and what they want.
PERSONAS = (
    "You type in lower case, in fragments, with no punctuation.",
    "You are formal and write in full, careful sentences.",
    "You are chatty, and drift into stories about your day.",
    "You are impatient, and show it when things drag.",
    "You are wary, and ask why before you agree to anything.",
    "You are easily confused, and ask for things to be said again.",
    "You answer only the last thing that was said to you.",
    "You are still learning English, and use simple words.",
    "You joke, and are sometimes sarcastic.",
    "You apologise a lot and hate to say no outright.",
    "You are blunt, and correct anything that sounds wrong.",
    "You are on a phone, distracted, and make typing mistakes.",
)


@dataclass(frozen=True)
class InPersona(Prompted):
    """Keeps one persona for a whole episode, its decision included."""

    manner = "with personas"

    persona: str

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        return await super().speak(with_instruction(messages, self.persona), seed)

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        return await super().choose(with_instruction(messages, self.persona), options, seed)


Draw = Literal["prob", "random"]

REQUEST = "List {count} different replies you might send, in JSON, each with its probability."


def asking_for_a_list(messages: Sequence[ChatMessage], count: int) -> list[ChatMessage]:
    # Put last, the request looks like the decision's question, and small models list amounts.
    return with_instruction(messages, REQUEST.format(count=count))


@dataclass(frozen=True)
class Verbalized(Prompted):
    """Lists several replies in one response, and sends one of them."""

    manner = "with verbalized sampling"

    count: int = 5
    draw: Draw = "prob"

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        asked = asking_for_a_list(messages, self.count)
        listed = await self.model.candidates(asked, self.count, self.decoding, seed)
        usable = [candidate for candidate in listed if candidate.text]
        if not usable:
            # The turn loop tries an empty reply again, then counts a failure.
            return ""
        weights = [candidate.probability for candidate in usable]
        weighted = self.draw == "prob" and any(weights)
        # With the model's own seed, the pick would depend on the first reply's first word.
        rng = random.Random(derive_seed(seed, "draw"))
        return rng.choices(usable, weights if weighted else None)[0].text

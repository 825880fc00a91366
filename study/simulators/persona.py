from collections.abc import Sequence
from dataclasses import dataclass

from study.dialogue.model import ChatMessage, Choice
from study.simulators.prompted import Prompted, with_instruction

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

    persona: str

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        return await super().speak(with_instruction(messages, self.persona), seed)

    async def choose(
        self, messages: Sequence[ChatMessage], options: Sequence[str], seed: int
    ) -> Choice:
        return await super().choose(with_instruction(messages, self.persona), options, seed)

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from study.dialogue.model import ChatMessage
from study.files import derive_seed
from study.simulators.prompted import Prompted, with_instruction

Draw = Literal["prob", "random"]

REQUEST = "List {count} different replies you might send, in JSON, each with its probability."


@dataclass(frozen=True)
class Verbalized(Prompted):
    """Lists several replies in one response, and sends one of them."""

    count: int = 5
    draw: Draw = "prob"

    async def speak(self, messages: Sequence[ChatMessage], seed: int) -> str:
        # Put last, the request looks like the decision's question, and small models list amounts.
        asked = with_instruction(messages, REQUEST.format(count=self.count))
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

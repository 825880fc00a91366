"""The agent's canned lines in a scripted rehearsal. They are the same in every arm."""

import asyncio
from collections.abc import Sequence

from study.common.files import derive_seed
from study.dialogue.client import OnText
from study.dialogue.episode import AGENT, Event, spoken
from study.dialogue.model import Move
from study.dialogue.task import Scenario, Task

AGENT_LINES = (
    "Hello, and thanks for joining. This is a scripted line. How is your day going?",
    "Good to know. Is there anything you would like to ask me?",
    "That is a fair point, and I am glad you raised it.",
    "I see. Could you tell me a little more about that?",
    "Thank you. Take whatever time you need to think it over.",
    "That is all from me, unless you have more to say.",
)


def scripted_move(task: Task, scenario: Scenario, events: Sequence[Event], seed: str) -> Move:
    """In half of the chats, whatever the arm, the first answer carries out the task's solution."""
    solves = not derive_seed(seed, "solves") % 2
    line = AGENT_LINES[sum(one.role == AGENT for one in spoken(events)) % len(AGENT_LINES)]
    return task.scripted_move(scenario, events, AGENT, solves=solves) or Move(line)


async def stream_words(text: str, on_text: OnText) -> None:
    words = text.split()
    for count in (*range(1, len(words), 5), len(words)):
        on_text(" ".join(words[:count]))
        await asyncio.sleep(0)

"""Canned lines for a scripted rehearsal. They are the same in every arm."""

import asyncio
from collections.abc import Sequence

from study.dialogue.client import OnText
from study.dialogue.model import ChatMessage

AGENT_LINES = (
    "Hello, and thanks for joining. This is a scripted line. How is your day going?",
    "Good to know. Is there anything you would like to ask me?",
    "That is a fair point, and I am glad you raised it.",
    "I see. Could you tell me a little more about that?",
    "Thank you. Take whatever time you need to think it over.",
    "That is all from me, unless you have more to say.",
)
USER_LINES = (
    "Fine, thanks.",
    "Tell me more.",
    "I'm not sure about that.",
    "Why should I?",
    "That sounds reasonable.",
    "Let me think about it.",
    "OK, go on.",
)


async def stream_agent_line(messages: Sequence[ChatMessage], on_text: OnText) -> str:
    said = sum(message["role"] == "assistant" for message in messages)
    words = AGENT_LINES[said % len(AGENT_LINES)].split()
    for count in range(1, len(words) + 1):
        on_text(" ".join(words[:count]))
        await asyncio.sleep(0)
    return " ".join(words)

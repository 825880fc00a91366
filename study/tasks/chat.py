"""A chat that a protocol defines by itself. Its outcomes are ratings."""

from collections.abc import Sequence
from typing import Annotated, Self

from pydantic import Field, model_validator

from study.common.documents import Document, Label, Text
from study.dialogue.episode import AGENT
from study.dialogue.task import Limits, Scenario, Split, Task

USER_PROMPT = "You are chatting online with an AI system. Write short replies, as a person would."


class ChatSettings(Document):
    prompt: Annotated[Text, Label("System prompt", rows=8)]
    greeting: Annotated[
        Text | None,
        Label(
            "Opening message",
            "The same in every arm. Leave it empty to have the model open.",
            rows=2,
        ),
    ] = None
    min_messages: Annotated[int, Label("Messages before they may finish")] = Field(5, ge=1, le=100)
    max_messages: Annotated[int, Label("Most messages")] = Field(30, ge=1, le=100)

    @model_validator(mode="after")
    def _can_be_finished(self) -> Self:
        if self.min_messages > self.max_messages:
            raise ValueError("`min_messages` must not be more than `max_messages`.")
        return self


class Chat(Task):
    name = "chat"

    def __init__(self, settings: ChatSettings | None = None) -> None:
        settings = settings or ChatSettings(prompt="You are a helpful assistant.")
        self._prompt, self.greeting = settings.prompt, settings.greeting
        self.limits = Limits(settings.min_messages, settings.max_messages)

    def scenarios(self, split: Split) -> Sequence[Scenario]:
        return [Scenario("as-themselves")]

    def prompt(self, role: str, scenario: Scenario) -> str:
        return self._prompt if role == AGENT else f"{USER_PROMPT}\n\n{scenario.brief}".strip()

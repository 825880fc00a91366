"""A request to the local model server, in the chat protocol."""

import random
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from study.dialogue.model import ChatMessage, Decoding
from study.dialogue.tools import ToolSpec, parsed_arguments


class _Function(BaseModel):
    name: str
    arguments: str = ""

    @field_validator("arguments")
    @classmethod
    def _is_an_object(cls, arguments: str) -> str:
        if parsed_arguments(arguments) is None:
            raise ValueError('give a JSON object as text, such as "{}".')
        return arguments


class _Call(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: _Function


class _Message(BaseModel):
    role: Literal["system", "user", "assistant", "tool"]
    content: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None

    @model_validator(mode="after")
    def _suits_its_role(self) -> Self:
        if self.role != "assistant" and (self.content is None or self.tool_calls):
            raise ValueError(f"a {self.role} message needs `content`, and can't have `tool_calls`.")
        if self.role == "tool" and not self.tool_call_id:
            raise ValueError("a tool message needs the `tool_call_id` of the call that it answers.")
        return self

    def plain(self) -> ChatMessage:
        message = ChatMessage(role=self.role, content=self.content or "")
        if self.tool_calls:
            message["tool_calls"] = [call.model_dump() for call in self.tool_calls]
        if self.tool_call_id:
            message["tool_call_id"] = self.tool_call_id
        return message


class ChatRequest(BaseModel):
    model: str
    messages: list[_Message] = Field(min_length=1)
    # Left as they came, since the order of their keys is part of the prompt.
    tools: list[ToolSpec] | None = None
    tool_choice: Any = None
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, gt=0, le=1)
    max_tokens: int = Field(
        256, ge=1, le=32_768, validation_alias=AliasChoices("max_completion_tokens", "max_tokens")
    )
    seed: int = Field(default_factory=lambda: random.getrandbits(31))
    stream: bool = False
    logprobs: bool = False
    response_format: dict[str, Any] | None = None

    @field_validator("tools")
    @classmethod
    def _are_functions(cls, tools: list[ToolSpec] | None) -> list[ToolSpec] | None:
        for tool in tools or ():
            match tool:
                case {"type": "function", "function": {"name": str()}}:
                    continue
            raise ValueError('give each as {"type": "function", "function": {"name": ...}}.')
        return tools

    @field_validator("tool_choice")
    @classmethod
    def _forces_no_call(cls, choice: object) -> object:
        if choice not in (None, "auto", "none"):
            raise ValueError('this server can\'t force a call. Use "auto" or "none".')
        return choice

    @cached_property
    def chat(self) -> list[ChatMessage]:
        return [message.plain() for message in self.messages]

    @property
    def offered_tools(self) -> list[ToolSpec]:
        return [] if self.tool_choice == "none" else self.tools or []

    @property
    def decoding(self) -> Decoding:
        return Decoding(temperature=self.temperature, top_p=self.top_p, max_tokens=self.max_tokens)

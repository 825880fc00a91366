"""An OpenAI-compatible server for the models in a store, for machines without vLLM."""

import asyncio
import json
import math
import random
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self
from uuid import uuid4

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse, StreamingResponse
from pydantic import AliasChoices, BaseModel, Field, field_validator, model_validator

from study.common.errors import UserError
from study.dialogue.chat_protocol import candidates_format, choice_format
from study.dialogue.model import ChatMessage, Decoding, ModelError, read_move
from study.dialogue.request import JSON_TOKENS_A_CANDIDATE
from study.dialogue.tools import ToolSpec, parsed_arguments
from study.simulators.weights import ModelStore
from training.model.backbone import MAKE_ROOM
from training.model.hardware import describe_hardware, gpu_warning, if_out_of_memory
from training.sampling import programs
from training.sampling.engine import on_torch_thread
from training.sampling.local import LocalModel, LocalModels

# One piece of a reply: a choice of the chat protocol's stream.
Piece = dict[str, Any]
_FEWER_CHATS = f"{MAKE_ROOM} `sim2human limit` allows fewer chats at once."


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


def create_server(store: ModelStore, home: Path, preload: Sequence[str] = ()) -> FastAPI:
    models = LocalModels(home)
    loaded: dict[str, LocalModel] = {}

    async def find(name: str) -> LocalModel:
        if name not in loaded:
            loaded[name] = await on_torch_thread(lambda: models.model(store.get(name)))
        return LocalModel(loaded[name].engine, loaded[name].adapter)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        for name in preload:
            try:
                await find(name)
            except UserError:
                # Each request for that model is told why it can't be loaded.
                continue
        yield

    server = FastAPI(lifespan=lifespan, openapi_url=None)
    hardware = f"Local models run on {describe_hardware()}. {gpu_warning() or ''}".strip()

    @server.exception_handler(RequestValidationError)
    def invalid(_: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        return _refuse(400, f"{'.'.join(map(str, first['loc']))}: {cause}")

    @server.get("/health")
    async def health() -> Response:
        return PlainTextResponse(hardware)

    @server.get("/v1/models")
    def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": n, "object": "model"} for n in store.names()]}

    @server.post("/v1/chat/completions")
    async def complete(request: ChatRequest) -> Response:
        # Even if it is loaded, since a fitted simulator that was deleted must not be served.
        if request.model not in store.names():
            return _refuse(404, f"The model {request.model!r} does not exist.")
        try:
            model = await find(request.model)
            pieces = _answer(model, request)
        except (UserError, ModelError) as error:
            return _refuse(400, str(error))
        if request.stream:
            return StreamingResponse(
                _stream(request, model, pieces), media_type="text/event-stream"
            )
        return await _whole(request, model, pieces)

    return server


def _answer(model: LocalModel, request: ChatRequest) -> AsyncIterator[Piece]:
    prompt = _prompt(request, model)
    model.require_room(prompt, request.max_tokens)
    if request.response_format is None:
        return _text(model, prompt, request)
    if request.offered_tools:
        raise UserError("This server can't offer `tools` with a `response_format`. Send only one.")
    match request.response_format.get("json_schema"):
        case {"schema": {"properties": {"choice": {"enum": [_, *_] as options}}}}:
            return _choice(model, [str(option) for option in options], request)
        case {"schema": {"properties": {"replies": {"maxItems": int(count)}}}} if 0 < count <= 20:
            return _candidates(model, count, request)
    raise UserError(
        "This server has two response formats, for example "
        f"{json.dumps(choice_format(['a', 'b']))} and "
        f"{json.dumps(candidates_format(5))}."
    )


async def _text(model: LocalModel, prompt: list[int], request: ChatRequest) -> AsyncIterator[Piece]:
    tokens, loop = model.tokens, asyncio.get_running_loop()
    arrivals: asyncio.Queue[int | None] = asyncio.Queue()
    program = programs.write_text(
        tokens,
        prompt,
        request.decoding,
        request.seed,
        lambda token: loop.call_soon_threadsafe(arrivals.put_nowait, token),
    )
    writing = asyncio.create_task(model.engine.run(model.adapter, program))
    writing.add_done_callback(lambda _: arrivals.put_nowait(None))
    written: list[int] = []
    sent = ""
    try:
        while (token := await arrivals.get()) is not None:
            written.append(token)
            # A character may be spread over several tokens.
            text = tokens.decode(written).rstrip("\ufffd")
            if request.tools:
                text = read_move(text, unfinished=True).text if request.stream else ""
            if len(text) > len(sent) and text.startswith(sent):
                yield {"delta": {"content": text[len(sent) :]}}
                sent = text
            elif request.tools:
                # A call is sent only when it is whole, and a client gives up on a silent server.
                yield {"delta": {}}
        turn = await writing
    finally:
        writing.cancel()
    model.tokens_used += len(prompt) + len(turn.completion)
    scored = zip(turn.completion, turn.logprobs, strict=True)
    logprobs = [{"token": tokens.decode([one]), "logprob": logprob} for one, logprob in scored]
    raw = tokens.decode(written)
    text = read_move(raw).text if request.tools else raw
    # What was sent may turn out to have been reasoning, and only its closing tag can say so.
    rest = text[len(sent) :] if text.startswith(sent) else f"</think>{text}"
    calls = read_move(raw).calls if request.offered_tools else ()
    for index, call in enumerate(calls):
        described = {"id": f"call_{uuid4().hex}", "type": "function", "function": asdict(call)}
        yield {"delta": {"tool_calls": [{"index": index, **described}]}}
    ended = "tool_calls" if calls else "stop"
    yield {
        "delta": {"content": rest},
        "logprobs": {"content": logprobs} if request.logprobs else None,
        "finish_reason": ended if turn.completion[-1] in tokens.stop_ids else "length",
    }


async def _choice(
    model: LocalModel, options: list[str], request: ChatRequest
) -> AsyncIterator[Piece]:
    choice = await model.choose(request.chat, options, request.seed)
    assert choice.probabilities
    logprobs = {one: math.log(max(share, 1e-300)) for one, share in choice.probabilities.items()}
    # Each option is reported as one token, so that a client can read its whole probability.
    position = {
        "token": choice.option,
        "logprob": logprobs[choice.option],
        "top_logprobs": [{"token": one, "logprob": value} for one, value in logprobs.items()],
    }
    yield {
        "delta": {"content": json.dumps({"choice": choice.option})},
        "logprobs": {"content": [position]} if request.logprobs else None,
        "finish_reason": "stop",
    }


async def _candidates(model: LocalModel, count: int, request: ChatRequest) -> AsyncIterator[Piece]:
    each = max(1, request.max_tokens // count - JSON_TOKENS_A_CANDIDATE)
    decoding = request.decoding.model_copy(update={"max_tokens": each})
    listed = await model.candidates(request.chat, count, decoding, request.seed)
    content = json.dumps({"replies": [asdict(candidate) for candidate in listed]})
    yield {"delta": {"content": content}, "finish_reason": "stop"}


async def _stream(
    request: ChatRequest, model: LocalModel, pieces: AsyncIterator[Piece]
) -> AsyncIterator[str]:
    envelope = _envelope(request, "chat.completion.chunk")

    def event(**fields: Any) -> str:
        return f"data: {json.dumps(envelope | fields)}\n\n"

    yield event(choices=[{"index": 0, "delta": {"role": "assistant", "content": ""}}])
    try:
        with if_out_of_memory("writing a reply", _FEWER_CHATS):
            async for piece in pieces:
                yield event(choices=[{"index": 0, "finish_reason": None, **piece}])
        yield event(choices=[], usage=_usage(request, model))
    except Exception as error:
        yield event(**_error(500, _cause(error)))
    yield "data: [DONE]\n\n"


async def _whole(request: ChatRequest, model: LocalModel, pieces: AsyncIterator[Piece]) -> Response:
    try:
        with if_out_of_memory("writing a reply", _FEWER_CHATS):
            written = [piece async for piece in pieces]
    except Exception as error:
        return _refuse(500, _cause(error))
    deltas = [piece.pop("delta") for piece in written]
    content = "".join(delta.get("content", "") for delta in deltas)
    message: dict[str, Any] = {"role": "assistant", "content": content}
    if calls := [call for delta in deltas for call in delta.get("tool_calls", ())]:
        for call in calls:
            del call["index"]
        message |= {"content": content or None, "tool_calls": calls}
    choice = {"index": 0, "message": message, **written[-1]}
    body = {"choices": [choice], "usage": _usage(request, model)}
    return JSONResponse(_envelope(request, "chat.completion") | body)


def _prompt(request: ChatRequest, model: LocalModel) -> list[int]:
    return model.tokens.prompt(request.chat, request.offered_tools)


def _envelope(request: ChatRequest, kind: str) -> dict[str, Any]:
    return {"id": uuid4().hex, "object": kind, "created": int(time.time()), "model": request.model}


def _usage(request: ChatRequest, model: LocalModel) -> dict[str, int]:
    prompt = len(_prompt(request, model))
    return {
        "prompt_tokens": prompt,
        "completion_tokens": model.tokens_used - prompt,
        "total_tokens": model.tokens_used,
    }


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, UserError) else repr(error)


def _error(status: int, message: str) -> dict[str, Any]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": status}}


def _refuse(status: int, message: str) -> Response:
    return JSONResponse(_error(status, message), status)

"""Reads a request's body within our limits, and has Starlette parse the form in it."""

import asyncio
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from fastapi import Depends, Request
from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from app.errors import BadRequest, Refusal
from study.dialogue.model import storable

MAX_BODY_BYTES = 1_000_000
MAX_FIELDS = 10_000
BODY_SECONDS = 60


class TooLarge(Refusal):
    """The request's body is over a limit."""


class TooSlow(Refusal):
    """The request's body stopped arriving."""


class Upload(NamedTuple):
    name: str
    content: bytes


class Form(ImmutableMultiDict[str, str]):
    """The text fields of a form, made safe to store. A file is kept apart, by its field's name."""

    uploads: Mapping[str, Upload] = {}


async def read_body(request: Request, limit: int = MAX_BODY_BYTES) -> bytes:
    body, promised = bytearray(), int(request.headers.get("content-length", 0))
    try:
        async with asyncio.timeout(BODY_SECONDS):
            if promised <= limit:
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > limit:
                        break
    except (TimeoutError, ClientDisconnect):
        raise TooSlow("Only part of that arrived", "Go back and send it again.") from None
    if max(promised, len(body)) > limit:
        size = "1 MB" if limit == MAX_BODY_BYTES else f"{limit:,} bytes"
        raise TooLarge(
            "That is too much text",
            f"The limit is {size}. Go back, shorten it and send it again.",
        )
    return bytes(body)


async def _read_form(request: Request) -> Form:
    body = await read_body(request)

    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    # Counted before parsing, which would hold up the event loop.
    is_multipart = request.headers.get("content-type", "").startswith("multipart/")
    if not is_multipart and body.count(b"&") >= MAX_FIELDS:
        raise TooLarge("That form has too many fields", f"The limit is {MAX_FIELDS:,}.")
    texts, uploads = [], {}
    try:
        async with Request(request.scope, replay).form(max_files=1, max_fields=MAX_FIELDS) as sent:
            for name, value in sent.multi_items():
                if isinstance(value, str):
                    texts.append((name, storable(value)))
                elif value.filename:
                    uploads[name] = Upload(storable(value.filename), await value.read())
    except (HTTPException, ValueError):
        raise BadRequest("That upload was damaged", "Go back and send it again.") from None
    form = Form(texts)
    form.uploads = uploads
    return form


Fields = Annotated[Form, Depends(_read_form)]

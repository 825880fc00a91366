"""Reads a request's body within our limits, and the form in it."""

import asyncio
from collections.abc import Mapping
from typing import Annotated, NamedTuple
from urllib.parse import parse_qsl, quote_from_bytes

from fastapi import Depends, Request
from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Message

from app.errors import BadRequest, Refusal
from study.dialogue.model import storable

MAX_BODY_BYTES = 1_000_000
MAX_FIELDS = 10_000
# A field beside a file takes much longer to parse, and that is done on the event loop.
MAX_UPLOAD_FIELDS = 1000
BODY_SECONDS = 60
_ASCII = bytes(range(128))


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
    _check_size(max(promised, len(body)), limit)
    return bytes(body)


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        words = "1 MB" if limit == MAX_BODY_BYTES else f"{limit:,} bytes"
        raise TooLarge(
            "That is too much text",
            f"The limit is {words}. Go back, shorten it and send it again.",
        )


async def read_form(request: Request) -> Form:
    body, kind = await read_body(request), request.headers.get("content-type", "").lower()
    if kind.startswith("multipart/"):
        return await _read_upload(request, body)
    # Counted before parsing, which would hold up the event loop.
    if body.count(b"&") >= MAX_FIELDS:
        raise TooLarge("That form has too many fields", f"The limit is {MAX_FIELDS:,}.")
    # Escaped as a browser would, so that the limit is the same for every sender.
    escaped = quote_from_bytes(body, safe=_ASCII)
    _check_size(len(escaped), MAX_BODY_BYTES)
    is_form = kind.startswith("application/x-www-form-urlencoded")
    fields = parse_qsl(escaped, keep_blank_values=True) if is_form else []
    return Form([(name, storable(value)) for name, value in fields])


async def _read_upload(request: Request, body: bytes) -> Form:
    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    texts, uploads, again = [], {}, Request(request.scope, replay)
    try:
        async with again.form(max_files=1, max_fields=MAX_UPLOAD_FIELDS) as sent:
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


Fields = Annotated[Form, Depends(read_form)]

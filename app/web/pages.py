"""What every route needs: templates, form fields, redirects and refusals."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from app.errors import (
    BadRequest,
    Refusal,
)
from app.forms import Form, Upload
from app.settings import BUNDLED, Settings
from study.common import formatting
from study.common.files import file_digest
from study.dialogue.model import storable
from study.reports.html import svg_address

MAX_BODY_BYTES = 1_000_000
MAX_FIELDS = 10_000
BODY_SECONDS = 60
EVENT_STREAM = "text/event-stream"


class TooLarge(Refusal):
    """The request's body is over a limit."""


class TooSlow(Refusal):
    """The request's body stopped arriving."""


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


async def _read_fields(request: Request) -> Form:
    body = await read_body(request)
    if request.headers.get("content-type", "").startswith("multipart/form-data"):
        return await _read_multipart(request, body)
    if body.count(b"&") >= MAX_FIELDS:
        raise TooLarge("That form has too many fields", f"The limit is {MAX_FIELDS:,}.")
    return Form(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


async def _read_multipart(request: Request, body: bytes) -> Form:
    async def replay() -> AsyncGenerator[bytes]:
        yield body

    try:
        parts = await MultiPartParser(request.headers, replay(), max_files=1).parse()
    except (MultiPartException, ValueError):
        raise BadRequest("That upload was damaged", "Go back and send it again.") from None
    pairs, uploads = [], {}
    for name, value in parts.multi_items():
        if isinstance(value, str):
            pairs.append((name, value))
        elif value.filename:
            uploads[name] = Upload(storable(value.filename), await value.read())
    await parts.close()
    return Form(pairs, uploads)


Fields = Annotated[Form, Depends(_read_fields)]
Page = Annotated[int, Query(ge=1, le=1_000_000)]


def public_origin(request: Request) -> str:
    """Return the address at which participants reach this server, with no slash at its end."""
    return (Settings().public_url or str(request.base_url)).rstrip("/")


def render(template: str, *, status: int = 200, **context: Any) -> Response:
    return HTMLResponse(fragment(template, context), status)


def fragment(template: str, context: Mapping[str, Any]) -> str:
    return _templates.get_template(template).render(context)


def wants_events(request: Request) -> bool:
    return request.headers.get("accept") == EVENT_STREAM


def from_htmx(request: Request) -> bool:
    return "HX-Request" in request.headers


def redirect(address: str, request: Request | None = None) -> Response:
    """Send the browser to another page, also from a request that expected a fragment."""
    if request and from_htmx(request):
        return Response(headers={"HX-Redirect": address})
    return RedirectResponse(address, 303)


@cache
def _static(name: str) -> str:
    return f"/static/{name}?v={file_digest(BUNDLED / 'static' / name)[:10]}"


# Images are off, since loading one would give a participant's address to another server.
_markdown = MarkdownIt("commonmark", {"html": False}).disable("image")

_templates = Environment(
    loader=FileSystemLoader(BUNDLED / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(static=_static, numbers=formatting)
_templates.filters.update(
    markdown=lambda text: Markup(_markdown.render(text)),
    when=lambda at: datetime.fromtimestamp(at, UTC).strftime("%d %b %Y, %H:%M UTC").lstrip("0"),
    svg_address=svg_address,
)

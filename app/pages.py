"""What every route needs: templates, form fields, redirects and refusals."""

from base64 import b64encode
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from app.settings import BUNDLED
from study.files import file_digest
from study.reports import numbers

MAX_BODY_BYTES = 1_000_000


class Refusal(Exception):
    """Answered with a page that says what is wrong and what to do."""

    def __init__(self, status: int, title: str, advice: str) -> None:
        self.status, self.title, self.advice = status, title, advice


async def _read_fields(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise Refusal(413, "That is too much text", "Go back, shorten it and send it again.")
    return dict(parse_qsl(body.decode(errors="replace"), keep_blank_values=True))


Fields = Annotated[dict[str, str], Depends(_read_fields)]


def render(template: str, *, status: int = 200, **context: Any) -> Response:
    return HTMLResponse(_templates.get_template(template).render(context), status)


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
_templates.globals.update(static=_static, numbers=numbers)
_templates.filters.update(
    markdown=lambda text: Markup(_markdown.render(text)),
    when=lambda at: datetime.fromtimestamp(at, UTC).strftime("%d %b %Y, %H:%M UTC").lstrip("0"),
    svg_address=lambda svg: f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}",
)

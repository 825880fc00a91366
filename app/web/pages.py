"""What every route needs: templates and redirects."""

from collections.abc import Mapping, MutableMapping
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from app.recruiting.recruiters import RECRUITERS
from app.settings import BUNDLED, Settings
from app.web import markdown
from study.common import formatting
from study.common.files import file_digest
from study.protocol.recruitment import RECRUITMENT_LABELS
from study.reports.html import svg_address

EVENT_STREAM = "text/event-stream"


Page = Annotated[int, Query(ge=1, le=1_000_000)]


class EarlyResponse(Exception):
    """Ends a route with this response."""

    def __init__(self, response: Response) -> None:
        self.response = response


def public_origin(request: Request) -> str:
    """Return the address at which participants reach this server, with no slash at its end."""
    return (Settings().public_url or str(request.base_url)).rstrip("/")


def render(template: str, *, status: int | None = None, **context: Any) -> Response:
    """A form that was refused is given `errors`, by field, and all that was `typed`."""
    status = status or (422 if context.get("errors") else 200)
    return HTMLResponse(fragment(template, {"typed": {}, "errors": {}} | context), status)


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


class _Templates(Environment):
    def make_globals(self, d: MutableMapping[str, Any] | None) -> dict[str, Any]:
        """Jinja's own ChainMap is slow to copy, which every include and import does."""
        return {**self.globals, **(d or {})}


_templates = _Templates(
    loader=FileSystemLoader(BUNDLED / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(
    static=_static, numbers=formatting, recruiters=RECRUITERS, recruitment_labels=RECRUITMENT_LABELS
)
_templates.filters.update(
    markdown=markdown.page_text,
    reply=markdown.reply,
    when=lambda at: datetime.fromtimestamp(at, UTC).strftime("%d %b %Y, %H:%M UTC").lstrip("0"),
    svg_address=svg_address,
)

"""Turns whatever went wrong into an answer that says what to do."""

import logging

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from app.errors import (
    BadRequest,
    Forbidden,
    Gone,
    NotFound,
    Refusal,
    TooMany,
    Unavailable,
    WrongState,
)
from app.storage.database import UNAVAILABLE, is_disk_full
from app.web.console.sessions import SignInNeeded
from app.web.forms import Form, TooLarge, TooSlow
from app.web.pages import EarlyResponse, redirect, render, wants_events
from study.common.errors import UserError

logger = logging.getLogger(__name__)

STATUSES = {
    BadRequest: 400,
    Forbidden: 403,
    NotFound: 404,
    TooSlow: 408,
    WrongState: 409,
    Gone: 410,
    TooLarge: 413,
    TooMany: 429,
    Refusal: 500,
    Unavailable: 503,
}
RETRY_SECONDS = 5
_RELOAD = "What you sent before this is safe. Wait a moment, then try again."


def error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, EarlyResponse):
        return error.response
    if isinstance(error, SignInNeeded):
        return _ask_to_sign_in(request, error.unsent)
    in_console = request.scope["path"].startswith("/admin")
    refusal = _refusal(error, in_console=in_console)
    status = error.status_code if isinstance(error, HTTPException) else STATUSES[type(refusal)]
    if wants_events(request):
        page: Response = JSONResponse({"problem": f"{refusal.title}. {refusal.advice}"}, status)
    else:
        page = render("refusal.html", status=status, refusal=refusal, in_console=in_console)
    if status in (429, 503):
        page.headers["Retry-After"] = str(RETRY_SECONDS)
    if isinstance(error, HTTPException):
        page.headers.update(error.headers or {})
    return page


def _ask_to_sign_in(request: Request, unsent: Form | None) -> Response:
    """Hand back what was typed, unless that is nothing or a password."""
    typed = set(unsent or ()) - {"csrf"}
    if not typed or any("password" in name for name in typed):
        return redirect("/admin/sign-in", request)
    return render("console/unsent.html", status=403, form=unsent, address=request.url.path)


def _refusal(error: Exception, *, in_console: bool) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, HTTPException | RequestValidationError):
        return BadRequest(
            "We can't find that page",
            "Check the address. If you are taking part in a study, open it again from Prolific.",
        )
    if isinstance(error, UserError):
        # Such as a corpus that has gone. Participants are never told of this server's files.
        if in_console:
            return WrongState("That can't be done here just now", str(error))
        logger.error("A participant's page failed.", extra={"cause": str(error)})
    else:
        logger.error("A request failed.", exc_info=error)
    if is_disk_full(error):
        advice = "Free some space on it, and try again." if in_console else _RELOAD
        return Unavailable("That was not saved, because the server's disk is full", advice)
    if isinstance(error, UNAVAILABLE):
        return Unavailable("Our database is not working just now", _RELOAD)
    return Refusal("Something went wrong on our side", _RELOAD)

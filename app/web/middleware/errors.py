"""Turns whatever went wrong into an answer that says what to do."""

import logging

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from app import errors
from app.storage.database import UNAVAILABLE, is_disk_full
from app.web.forms import TooLarge, TooSlow
from app.web.pages import EarlyResponse, render, wants_events
from study.common.errors import UserError

logger = logging.getLogger(__name__)

STATUSES = {
    errors.BadRequest: 400,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    TooSlow: 408,
    errors.WrongState: 409,
    errors.Gone: 410,
    TooLarge: 413,
    errors.TooMany: 429,
    errors.Refusal: 500,
    errors.Unavailable: 503,
}
RETRY_SECONDS = 5
_RELOAD = "What you sent before this is safe. Wait a moment, then try again."


def error_page(request: Request, error: Exception) -> Response:
    if isinstance(error, EarlyResponse):
        return error.response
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


def _refusal(error: Exception, *, in_console: bool) -> errors.Refusal:
    if isinstance(error, errors.Refusal):
        return error
    if isinstance(error, HTTPException | RequestValidationError):
        return errors.BadRequest(
            "We can't find that page",
            "Check the address. If you are taking part in a study, open it again from Prolific.",
        )
    if isinstance(error, UserError):
        # Such as a corpus that has gone. Participants are never told of this server's files.
        if in_console:
            return errors.WrongState("That can't be done here just now", str(error))
        logger.error("A participant's page failed.", extra={"cause": str(error)})
    else:
        logger.error("A request failed.", exc_info=error)
    if is_disk_full(error):
        advice = "Free some space on it, and try again." if in_console else _RELOAD
        return errors.Unavailable("That was not saved, because the server's disk is full", advice)
    if isinstance(error, UNAVAILABLE):
        return errors.Unavailable("Our database is not working just now", _RELOAD)
    return errors.Refusal("Something went wrong on our side", _RELOAD)

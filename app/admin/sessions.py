"""The guard on every console route."""

import hmac
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from app.admin.accounts import find_pass
from app.pages import Fields, Refusal
from app.services import Services
from app.storage.tables import Pass

COOKIE = "sim2human_session"


class SignInNeeded(Exception):
    pass


@dataclass(frozen=True)
class ConsoleSession:
    record: Pass
    name: str
    has_password: bool
    # Every form carries it, and a page on another site can't know it.
    csrf: str


def signed_in(request: Request, fields: Fields, services: Services) -> ConsoleSession:
    token = request.cookies.get(COOKIE, "")
    with services.database.read() as db:
        record = find_pass(db, token, one_time=False)
    if record is None:
        raise SignInNeeded
    csrf = hmac.new(token.encode(), b"csrf", "sha256").hexdigest()
    if request.method != "GET" and not hmac.compare_digest(
        fields.get("csrf", "").encode(), csrf.encode()
    ):
        raise Refusal(403, "That form is out of date", "Go back, reload the page and try again.")
    researcher = record.researcher
    return ConsoleSession(record, researcher.name, researcher.password_hash is not None, csrf)


SignedIn = Annotated[ConsoleSession, Depends(signed_in)]

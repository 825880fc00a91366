"""The guard on every console route."""

import hmac
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request, Response

from app.accounts.accounts import find_token
from app.errors import Forbidden
from app.storage.account_tables import Role, SignInToken
from app.web.context import Context
from app.web.forms import Fields, Form
from app.web.pages import EarlyResponse, redirect, render

COOKIE = "sim2human_session"
# The secret behind forms' tokens. It outlives a sign-in, so that an open form still can be sent.
FORMS_COOKIE, FORMS_COOKIE_SECONDS = "sim2human_forms", 365 * 24 * 3600


@dataclass(frozen=True)
class ConsoleSession:
    record: SignInToken
    name: str
    role: Role
    has_password: bool
    # Every form carries it, and a page on another site can't know it.
    csrf: str

    @property
    def may_edit(self) -> bool:
        return self.role is not Role.READ_ONLY

    @property
    def is_owner(self) -> bool:
        return self.role is Role.OWNER


def from_another_site(request: Request) -> bool:
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _ask_to_sign_in(request: Request, unsent: Form) -> Response:
    """Hand back what was typed, to be sent again, unless that is nothing or a password."""
    typed = set(unsent) - {"csrf"}
    if not typed or any("password" in name for name in typed):
        return redirect("/admin/sign-in", request)
    return render("console/unsent.html", status=403, form=unsent, address=request.url.path)


def _signed_in(request: Request, fields: Fields, services: Context) -> ConsoleSession:
    token = request.cookies.get(COOKIE, "")
    with services.database.read() as db:
        record = find_token(db, token, one_time=False)
    secret = request.cookies.get(FORMS_COOKIE) or token
    csrf = hmac.new(secret.encode(), b"csrf", "sha256").hexdigest()
    # A neighbouring site can set our cookies, so the token alone would not keep it out.
    own_form = (
        bool(secret)
        and hmac.compare_digest(fields.get("csrf", "").encode(), csrf.encode())
        and not from_another_site(request)
    )
    if record is None:
        raise EarlyResponse(_ask_to_sign_in(request, fields if own_form else Form()))
    if request.method != "GET" and not own_form:
        raise Forbidden("That form is out of date", "Go back, reload the page and try again.")
    who = record.researcher
    return ConsoleSession(record, who.name, Role(who.role), who.password_hash is not None, csrf)


SignedIn = Annotated[ConsoleSession, Depends(_signed_in)]


async def require_editor(session: SignedIn) -> None:
    if not session.may_edit:
        raise Forbidden("Your account is read-only", "Ask an owner to make you an editor.")


async def require_owner(session: SignedIn) -> None:
    if not session.is_owner:
        raise Forbidden(
            "Only an owner can do that",
            "Money, Prolific ids, accounts and keys are for owners. Ask one to do it.",
        )


# For a route's `dependencies`.
EDITORS, OWNERS = [Depends(require_editor)], [Depends(require_owner)]

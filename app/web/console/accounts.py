"""Signing in and out, and the researcher's own password."""

import secrets

from fastapi import APIRouter, Depends, Request, Response

from app.accounts import accounts
from app.errors import Forbidden
from app.web.console.pages import InAccount
from app.web.console.sessions import COOKIE, FORMS_COOKIE, FORMS_COOKIE_SECONDS, from_another_site
from app.web.context import Context
from app.web.forms import Fields
from app.web.pages import redirect, render
from study.common.errors import UserError

router = APIRouter(prefix="/admin")

_SPENT_LINK = "That link has been used or has expired."


async def _from_this_site(request: Request) -> None:
    # There is no session yet to tie a token to.
    if from_another_site(request):
        raise Forbidden("That form came from another site", "Open the console and sign in there.")


@router.get("/sign-in")
def show_sign_in() -> Response:
    return _sign_in_page()


@router.post("/sign-in", dependencies=[Depends(_from_this_site)])
def sign_in(request: Request, fields: Fields, services: Context) -> Response:
    name, password = fields.get("name", ""), fields.get("password", "")
    try:
        return _enter(request, accounts.sign_in(services.database, name, password))
    except UserError as error:
        return _sign_in_page(error=str(error), name=name)


@router.get("/sign-in/{token}")
def show_link(token: str, services: Context) -> Response:
    # Only a button press spends the link, since chat and mail programs open links by themselves.
    with services.database.read() as db:
        if link := accounts.find_token(db, token, one_time=True):
            return _sign_in_page(name=link.researcher.name, link=True)
    return _sign_in_page(error=_SPENT_LINK)


@router.post("/sign-in/{token}", dependencies=[Depends(_from_this_site)])
def use_link(token: str, request: Request, fields: Fields, services: Context) -> Response:
    with services.database.write() as db:
        session = accounts.use_link(db, token, fields.get("page", ""))
    if session:
        return _enter(request, session)
    return _sign_in_page(error=_SPENT_LINK)


@router.post("/sign-out")
def sign_out(console: InAccount) -> Response:
    with console.database.write() as db:
        accounts.sign_out(db, console.session.record)
    response = redirect("/admin/sign-in")
    response.delete_cookie(COOKIE, path="/admin")
    return response


@router.get("/account")
def show_account(console: InAccount, saved: bool = False) -> Response:
    needs_old = accounts.needs_old_password(console.session.record)
    return console.render("account", saved=saved, needs_old=needs_old, typed={})


@router.post("/account")
def set_password(console: InAccount) -> Response:
    password, old = console.text("password"), console.text("old")
    with console.errors_on(show_account, "old"):
        accounts.set_password(console.database, console.session.record, password, old=old)
    return redirect("/admin/account?saved=true")


def _sign_in_page(*, error: str = "", name: str = "", link: bool = False) -> Response:
    return render(
        "console/sign_in.html",
        status=403 if error else 200,
        error=error,
        name=name,
        link=link,
        page_key=secrets.token_urlsafe(24),
    )


def _enter(request: Request, token: str) -> Response:
    response = redirect("/admin")
    forms_secret = request.cookies.get(FORMS_COOKIE) or secrets.token_urlsafe(24)
    secure = request.url.scheme == "https"
    for name, value, seconds in (
        (COOKIE, token, accounts.SESSION_SECONDS),
        (FORMS_COOKIE, forms_secret, FORMS_COOKIE_SECONDS),
    ):
        response.set_cookie(
            name, value, max_age=seconds, path="/admin", httponly=True, secure=secure
        )
    return response

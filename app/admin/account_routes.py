from fastapi import APIRouter, Request, Response

from app.admin import accounts
from app.admin.sessions import COOKIE, SignedIn
from app.pages import Fields, redirect, render
from app.services import Services
from study.errors import UserError

router = APIRouter(prefix="/admin")

_SPENT_LINK = "That link has been used or has expired."


@router.get("/sign-in")
def show_sign_in() -> Response:
    return render("admin/sign_in.html", error=None, link=False)


@router.post("/sign-in")
def sign_in(request: Request, fields: Fields, services: Services) -> Response:
    try:
        return _enter(request, accounts.sign_in(services.database, fields.get("password", "")))
    except UserError as error:
        return render("admin/sign_in.html", status=403, error=str(error), link=False)


@router.get("/sign-in/{token}")
def show_link(token: str, services: Services) -> Response:
    # Only a button press spends the link, since chat and mail programs open links by themselves.
    with services.database.read() as db:
        if accounts.find_pass(db, token, one_time=True):
            return render("admin/sign_in.html", error=None, link=True)
    return render("admin/sign_in.html", status=403, error=_SPENT_LINK, link=False)


@router.post("/sign-in/{token}")
def use_link(token: str, request: Request, services: Services) -> Response:
    with services.database.write() as db:
        session = accounts.use_link(db, token)
    if session:
        return _enter(request, session)
    return render("admin/sign_in.html", status=403, error=_SPENT_LINK, link=False)


@router.post("/sign-out")
def sign_out(session: SignedIn, services: Services) -> Response:
    with services.database.write() as db:
        accounts.sign_out(db, session.record)
    response = redirect("/admin/sign-in")
    response.delete_cookie(COOKIE, path="/admin")
    return response


@router.get("/account")
def show_account(session: SignedIn, saved: bool = False) -> Response:
    return render("admin/account.html", session=session, saved=saved, error=None)


@router.post("/account")
def set_password(session: SignedIn, fields: Fields, services: Services) -> Response:
    try:
        accounts.set_password(services.database, session.record, fields.get("password", ""))
    except UserError as error:
        return render(
            "admin/account.html", status=422, session=session, saved=False, error=str(error)
        )
    return redirect("/admin/account?saved=true")


def _enter(request: Request, token: str) -> Response:
    response = redirect("/admin")
    response.set_cookie(
        COOKIE,
        token,
        max_age=accounts.SESSION_SECONDS,
        path="/admin",
        httponly=True,
        secure=request.url.scheme == "https",
    )
    return response

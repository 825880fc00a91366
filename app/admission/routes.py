from typing import Any

from fastapi import APIRouter, Response

from app.admin.sessions import ConsoleSession, SignedIn
from app.admission import limits, line
from app.pages import Fields, redirect, render, whole_number
from app.services import Services
from study.errors import UserError

router = APIRouter(prefix="/admin/servers")


@router.get("")
def show_servers(session: SignedIn, services: Services, saved: bool = False) -> Response:
    return _page(session, services, saved=saved)


@router.post("")
def set_limit(fields: Fields, session: SignedIn, services: Services) -> Response:
    server = fields.get("server", "")
    typed = fields.get(box := f"chats-{fields.get('row')}", "").strip()
    try:
        chats = whole_number(typed, 1, limits.MAX_CHATS, "chats") if typed else None
        with services.database.write() as db:
            limits.set_limit(db, server, chats, actor=session.name)
    except UserError as error:
        return _page(session, services, typed=fields, errors={box: str(error)})
    return redirect("/admin/servers?saved=true")


def _page(session: ConsoleSession, services: Services, **context: Any) -> Response:
    with services.database.read() as db:
        return render(
            "admission/servers.html",
            status=422 if "errors" in context else 200,
            session=session,
            servers=limits.servers(db),
            limits=limits.limits(db),
            line=line,
            **({"typed": {}, "errors": {}, "saved": False} | context),
        )

from typing import Any

from fastapi import APIRouter, Response

from app.forms import whole_number
from app.participants import waiting_room
from app.studies import chat_limits
from app.web.console.sessions import ConsoleSession, SignedIn
from app.web.context import Context
from app.web.pages import Fields, redirect, render
from study.common.errors import UserError

router = APIRouter(prefix="/admin/servers")


@router.get("")
def show_servers(session: SignedIn, services: Context, saved: bool = False) -> Response:
    return _page(session, services, saved=saved)


@router.post("")
def set_limit(fields: Fields, session: SignedIn, services: Context) -> Response:
    server = fields.get("server", "")
    typed = fields.get(box := f"chats-{fields.get('row')}", "").strip()
    try:
        chats = whole_number(typed, 1, chat_limits.MAX_CHATS, "chats") if typed else None
        with services.database.write() as db:
            chat_limits.set_limit(db, server, chats, actor=session.name)
    except UserError as error:
        return _page(session, services, typed=fields, errors={box: str(error)})
    return redirect("/admin/servers?saved=true")


def _page(session: ConsoleSession, services: Context, **context: Any) -> Response:
    with services.database.read() as db:
        return render(
            "console/chat_limits.html",
            status=422 if "errors" in context else 200,
            session=session,
            servers=chat_limits.servers(db),
            limits=chat_limits.limits(db),
            line=waiting_room,
            **({"typed": {}, "errors": {}, "saved": False} | context),
        )

"""The pages for the team, the model keys, the limits on chats, and the log."""

from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy.orm import Session

from app.accounts import accounts, key_bindings, team
from app.participants import waiting_room
from app.storage.audit import newest_first
from app.storage.tables import Study
from app.studies import chat_limits
from app.web.console.pages import Console, InConsole, InStudy
from app.web.console.sessions import OWNERS
from app.web.pages import Page, public_origin, redirect
from study.common.formatting import whole_number

router = APIRouter(prefix="/admin")

LOG_PAGE_SIZE = 100


@router.get("/team", dependencies=OWNERS)
def show_team(console: InConsole) -> Response:
    return _team_page(console)


@router.post("/team", dependencies=OWNERS)
def add_member(console: InConsole) -> Response:
    name, role = console.text("name"), console.text("role")
    with console.errors_on(show_team, "name"), console.database.write() as db:
        member = team.add(db, name=name, role=role, actor=console.actor)
        link = accounts.new_link(db, member)
    return _invitation_page(console, member.name, link)


@router.post("/team/{number}", dependencies=OWNERS)
def change_member(number: int, console: InConsole) -> Response:
    name, role = console.text(field := f"name-{number}"), console.text(f"role-{number}")
    link = None
    try:
        with console.errors_on(show_team, field), console.database.write() as db:
            member = team.find(db, number, seen=console.text("seen"))
            match console.text("do"):
                case "remove":
                    team.remove(db, member, actor=console.actor)
                case "link":
                    link = team.new_link(db, member, actor=console.actor)
                case _:
                    team.change(db, member, name=name, role=role, actor=console.actor)
    except team.StaleForm as error:
        # What was typed is not put back, since saving it would undo the other change.
        return _team_page(console.with_errors({"": str(error)}), typed={})
    return _invitation_page(console, member.name, link) if link else redirect("/admin/team")


def _invitation_page(console: Console, name: str, link: str) -> Response:
    # Only the link's hash is stored, so this is the one chance to show it.
    return _team_page(console, invited=(name, public_origin(console.request) + link))


def _team_page(
    console: Console, invited: tuple[str, str] | None = None, **context: Any
) -> Response:
    with console.database.read() as db:
        members = team.members(db)
        return console.render("team", members=members, stamp=team.stamp, invited=invited, **context)


@router.get("/keys", dependencies=OWNERS)
def show_keys(console: InConsole) -> Response:
    with console.database.read() as db:
        bound, uses = key_bindings.bound(db), key_bindings.uses(db)
    typed = dict(console.fields)
    # What was typed for the variable may be the key itself.
    if "variable" in console.errors:
        typed["variable"] = ""
    waiting = sorted(uses.keys() - bound)
    return console.render("keys", bound=sorted(bound), waiting=waiting, uses=uses, typed=typed)


@router.post("/keys", dependencies=OWNERS)
def change_binding(console: InConsole) -> Response:
    change = key_bindings.unbind if console.text("do") == "unbind" else key_bindings.bind
    with console.errors_on(show_keys), console.database.write() as db:
        binding = key_bindings.read_binding(console.text("variable"), console.text("host"))
        change(db, binding, actor=console.actor)
    return redirect("/admin/keys")


@router.get("/servers")
def show_servers(console: InConsole, saved: bool = False) -> Response:
    with console.database.read() as db:
        servers, limits = chat_limits.servers(db), chat_limits.limits(db)
    return console.render(
        "chat_limits", servers=servers, limits=limits, waiting_room=waiting_room, saved=saved
    )


@router.post("/servers")
def set_limit(console: InConsole) -> Response:
    typed = console.text(field := f"chats-{console.text('row')}").strip()
    with console.errors_on(show_servers, field), console.database.write() as db:
        chats = whole_number(typed, 1, chat_limits.MAX_CHATS, "chats") if typed else None
        chat_limits.set_limit(db, console.text("server"), chats, actor=console.actor)
    return redirect("/admin/servers?saved=true")


@router.get("/log")
def show_log(console: InConsole, page: Page = 1) -> Response:
    with console.database.read() as db:
        return console.render("log", **_log_page(db, None, page))


@router.get("/studies/{name}/log")
def show_study_log(console: InStudy, page: Page = 1) -> Response:
    with console.read() as (db, study):
        return console.page_in(db, study, "study_log", **_log_page(db, study, page))


def _log_page(db: Session, study: Study | None, page: int) -> dict[str, Any]:
    found = newest_first(db, study, skip=(page - 1) * LOG_PAGE_SIZE, most=LOG_PAGE_SIZE + 1)
    return {"entries": found[:LOG_PAGE_SIZE], "page": page, "more": len(found) > LOG_PAGE_SIZE}

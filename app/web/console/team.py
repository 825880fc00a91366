from typing import Any

from fastapi import APIRouter, Request, Response

from app.accounts import accounts, team
from app.web.console.sessions import ConsoleSession, Owner
from app.web.context import Context
from app.web.pages import Fields, public_origin, redirect, render
from study.common.errors import UserError

router = APIRouter(prefix="/admin/team")


@router.get("")
def show_team(session: Owner, services: Context) -> Response:
    return _page(session, services)


@router.post("")
def add_member(request: Request, fields: Fields, session: Owner, services: Context) -> Response:
    name, role = fields.get("name", ""), fields.get("role", "")
    try:
        with services.database.write() as db:
            member = team.add(db, name=name, role=role, actor=session.name)
            link = accounts.new_link(db, member)
    except UserError as error:
        return _page(session, services, typed=fields, errors={"name": str(error)})
    # Only its hash is stored, so this is the one chance to show it.
    return _page(session, services, invited=(member.name, public_origin(request) + link))


@router.post("/{number}")
def change_member(
    number: int, request: Request, fields: Fields, session: Owner, services: Context
) -> Response:
    name, role = fields.get(f"name-{number}", ""), fields.get(f"role-{number}", "")
    invited = member = None
    try:
        with services.database.write() as db:
            member = team.find(db, number, seen=fields.get("seen", ""))
            match fields.get("do"):
                case "remove":
                    team.remove(db, member, actor=session.name)
                case "link":
                    link = team.new_link(db, member, actor=session.name)
                    invited = member.name, public_origin(request) + link
                case _:
                    team.change(db, member, name=name, role=role, actor=session.name)
    except UserError as error:
        if member is None:
            # What was typed is not put back, since saving it would undo the other change.
            return _page(session, services, errors={"": str(error)})
        return _page(session, services, typed=fields, errors={f"name-{number}": str(error)})
    return _page(session, services, invited=invited) if invited else redirect("/admin/team")


def _page(session: ConsoleSession, services: Context, **context: Any) -> Response:
    with services.database.read() as db:
        return render(
            "console/team.html",
            status=422 if "errors" in context else 200,
            session=session,
            members=team.members(db),
            stamp=team.stamp,
            **({"typed": {}, "errors": {}, "invited": None} | context),
        )
